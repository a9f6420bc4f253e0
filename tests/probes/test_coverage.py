"""coverage measures the same files and lines in a watched job as in one that runs alone."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

coverage = pytest.importorskip("coverage")

JOB = """
import concurrent.futures, os, subprocess, sys, threading

def unused():
    return 1

def fail():
    raise KeyError("the agent loads more of itself for this")

if sys.argv[1:] != ["child"]:
    subprocess.run([sys.executable, __file__, "child"], check=True, timeout=60)
    if not os.fork():
        sys.exit()
    os.wait()
with concurrent.futures.ThreadPoolExecutor() as pool:
    pool.submit(int).result()
thread = threading.Thread(target=fail)
thread.start()
thread.join()
"""
START = "import coverage; coverage.process_startup()"


@pytest.mark.parametrize(
    ("version", "core", "starter"),
    [
        (None, "ctrace", "start.pth"),
        (None, "pytrace", "sitecustomize.py"),
        pytest.param("3.13", "sysmon", "start.pth", marks=pytest.mark.stress),
    ],
)
def test_the_figures_are_as_without_us(other_python, tmp_path, version, core, starter):
    environment, project = tmp_path / "environment", tmp_path / "project"
    base = other_python(version) if version else sys.executable
    subprocess.run([base, "-m", "venv", "--without-pip", environment], check=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "coverage").symlink_to(Path(coverage.__file__).parent)
    (packages / starter).write_text(START)
    project.mkdir()
    (project / "job.py").write_text(JOB)
    # With `include`, it does not pass over us for being installed in some environment.
    settings = f"[run]\nparallel = true\ncore = {core}\ninclude = */job.py, */probes/*\n"
    (project / ".coveragerc").write_text(settings)
    python = environment / "bin" / "python"

    def figures(*prefix):
        setting = ("env", f"COVERAGE_PROCESS_START={project / '.coveragerc'}")
        # The harness's own Python has coverage too, and may be too old for the job's core.
        start = (*prefix, *setting) if version else (*setting, *prefix)
        done = run(*start, python, "-m", "coverage", "run", "job.py")
        assert done.returncode == 0 and "CoverageWarning" not in done.stderr
        for verb in ("combine", "json"):
            run(python, "-m", "coverage", verb).check_returncode()
        return json.loads((project / "coverage.json").read_text())["files"]

    def run(*command, **options):
        return subprocess.run(command, cwd=project, capture_output=True, text=True, **options)

    expected = figures()
    assert list(expected) == ["job.py"]
    assert figures(sys.executable, "-m", "repro", "run", "--") == expected
