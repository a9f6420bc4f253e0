"""What `repro report` costs on the evidence of many hosts. Prints the table in docs/measured.md.

    python benchmarks/merge_cost.py [FOLDER]

Each host's evidence is made from a recorded one, with 8 ranks and the timeline of a run of days.
It goes into FOLDER, which needs 400 MB of room. Times are the processor's, so that other work on
the machine counts less. It exits 1 if a figure misses its limit.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

RECORDED = Path(__file__).parent.parent / "tests" / "clusters" / "recorded"
RANKS_EACH, SIZES = 8, (128, 256, 512, 1024)
MAX_SECONDS, MAX_MEMORY, MAX_LINES = 10.0, 10**9, 40
# The time for each host may be this many times as long in the largest job as in the smallest.
MAX_GROWTH = 1.2
SAMPLES, SERIES = 480, 12


class Cost(NamedTuple):
    seconds: float
    memory: int
    verdict: str


def host_like(model: dict[str, Any], index: int, hosts: int) -> dict[str, Any]:
    """Returns the evidence of a host whose ranks all did what the recorded host's one rank did."""
    evidence = msgspec.json.decode(msgspec.json.encode(model))
    host = evidence["host"]
    (rank,) = host["ranks"]
    host |= {"name": f"node{index}", "addresses": [f"10.0.{index // 256}.{index % 256}"]}
    host["placement"] |= {"index": index, "count": hosts, "ranks_each": RANKS_EACH}
    own = {"world": hosts * RANKS_EACH, "unanswered": []}
    host["ranks"] = [
        rank | own | {"number": index * RANKS_EACH + local, "pid": rank["pid"] + 1000 * local}
        for local in range(RANKS_EACH)
    ]
    for kind in ("uncaught", "endings"):
        for record in [r for r in evidence[kind] if r["process"]["pid"] == rank["pid"]]:
            for other in host["ranks"][1:]:
                evidence[kind].append(
                    record | {"process": record["process"] | {"pid": other["pid"]}}
                )
    del evidence["timeline"]
    evidence["output"] = "step 81200 loss 2.4183 lr 0.00028 tokens/s 41873\n" * 330
    return evidence


def generate(folder: Path, scenario: str, hosts: int) -> int:
    """Writes a job in which one host did what the recording's node2 did, and returns its index."""
    guilty, innocent = (
        json.loads(next((RECORDED / scenario).glob(f"{name}_*/evidence.json")).read_text())
        for name in ("node2", "node1")
    )
    sample = innocent["timeline"]["total"][-1]
    series = {"process": {"pid": 1}, "samples": [sample] * SAMPLES}
    timeline = {"total": [sample] * SAMPLES, "processes": [series] * SERIES}
    encoded = {"timeline": msgspec.Raw(msgspec.json.encode(timeline))}
    for index in range(hosts):
        evidence = host_like(guilty if index == hosts // 3 else innocent, index, hosts)
        own = folder / f"node{index}_{index}_run1"
        own.mkdir()
        (own / "evidence.json").write_bytes(msgspec.json.encode(evidence | encoded))
    return hosts // 3


def measure(folder: Path) -> Cost:
    command = [sys.executable, "-P", "-m", "repro", "report", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        verdict = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
        process.returncode = 0
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, verdict)


def main() -> int:
    misses = []
    print("| the fault | hosts | ranks | evidence | processor time | memory | lines of verdict |")
    print("|---|---|---|---|---|---|---|")
    for scenario, sizes in (
        ("raises", SIZES),
        ("skips", SIZES[-1:]),
        ("loses-its-host", SIZES[-1:]),
    ):
        seconds = []
        for hosts in sizes:
            with tempfile.TemporaryDirectory(dir=(sys.argv[1:] or [None])[0]) as name:
                guilty = generate(Path(name), scenario, hosts)
                stored = sum(file.stat().st_size for file in Path(name).glob("*/*"))
                cost = measure(Path(name))
            lines = len(cost.verdict.splitlines())
            figures = f"{stored / 1e6:.0f} MB | {cost.seconds:.1f} s | {cost.memory / 1e6:.0f} MB"
            print(
                f"| {scenario} | {hosts:,} | {hosts * RANKS_EACH:,} | {figures} | {lines} |",
                flush=True,
            )
            seconds.append(cost.seconds)
            if f"node{guilty}" not in cost.verdict.partition("Cause:")[0]:
                misses.append(f"{scenario} on {hosts} hosts has the wrong verdict:\n{cost.verdict}")
            if cost.seconds > MAX_SECONDS or cost.memory > MAX_MEMORY or lines > MAX_LINES:
                misses.append(f"{scenario} on {hosts} hosts is over a limit")
        if seconds[-1] > MAX_GROWTH * seconds[0] * sizes[-1] / sizes[0]:
            misses.append(f"{scenario} grows faster than the hosts do")
    print(*misses, sep="\n")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
