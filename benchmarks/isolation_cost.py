"""What isolation adds to a trial: the same jobs isolated and with --in-place, in turn.

    python benchmarks/isolation_cost.py [--pairs N] [JOB...]

Each figure is the median difference within a pair, with its 95% interval. The target is 50 ms.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

from stress.isolation import Isolation, drop_writes
from stress.running import Trial, perform

FILES = 1000
JOBS = {
    "nothing": "pass",
    "numpy": "import numpy; numpy.save('model', numpy.ones(10**6))",
    "torch": "import torch; torch.save(torch.ones(10**6), 'model')",
    "read-absolute": f"import os\nd = os.getcwd()\nfor n in range({FILES}): open(f'{{d}}/{{n}}')",
    "read-relative": f"for n in range({FILES}): open(str(n))",
    "write": f"for n in range({FILES}): open(f'new{{n}}', 'w').write('x')",
}


def seconds(code: str, isolation: Isolation | None, project: Path) -> float:
    command = (sys.executable, "-c", code)
    trial = Trial(name="", command=command, cwd=str(project), isolation=isolation)
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        perform(trial, Path(out))
        drop_writes(Path(out))
        taken = time.perf_counter() - start
    for path in project.iterdir():
        if not path.name.isdigit():
            path.unlink()
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        for number in range(FILES):
            (project / str(number)).touch()
        for name in arguments.jobs:
            if name == "torch" and not importlib.util.find_spec("torch"):
                continue
            seconds(JOBS[name], None, project)  # to warm the caches
            pairs = np.array(
                [
                    [seconds(JOBS[name], isolation, project) for isolation in (None, Isolation())]
                    for _ in range(arguments.pairs)
                ]
            )
            added, in_place = 1000 * (pairs[:, 1] - pairs[:, 0]), 1000 * np.median(pairs[:, 0])
            low, high = bootstrap([added], np.median, method="percentile").confidence_interval
            print(
                f"{name:14} in place {in_place:6.0f} ms, isolation adds {np.median(added):4.0f} ms "
                f"({low:.0f} to {high:.0f}), {1 + np.median(added) / in_place:.2f}x"
            )


if __name__ == "__main__":
    main()
