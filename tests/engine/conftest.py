import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import engine

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(params=["release", "debug"])
def build(request):
    return request.param


@pytest.fixture(scope="session")
def sentences():
    """Ten topics of twenty words, each sentence from one topic. About ten batches."""
    rng = np.random.default_rng(0)
    return [[f"t{i % 10}_{word}" for word in rng.integers(20, size=12)] for i in range(10_000)]


@pytest.fixture(scope="session")
def corpus_file(sentences, tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "topics.txt"
    path.write_text("".join(" ".join(words) + "\n" for words in sentences))
    return path


@pytest.fixture
def start(tmp_path):
    """Start one of programs/ in the test's folder. Whatever is left of it ends with the test."""
    started = []

    def start(program, *arguments, **variables):
        root = str(Path(engine.__file__).parent.parent)
        path = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
        # No core file: that of a lazily committed table would be gigabytes long.
        shell = ["sh", "-c", 'ulimit -c 0 && exec "$@"', "sh"]
        process = subprocess.Popen(
            [*shell, sys.executable, "-u", PROGRAMS / f"{program}.py", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def run(start):
    """Run one of programs/ to its end, which must have the given status."""

    def run(program, *arguments, status=0, **variables):
        process = start(program, *arguments, **variables)
        stdout, stderr = process.communicate(timeout=60)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    return run
