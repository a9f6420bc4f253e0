"""Where a log fits two stories, the report confirms neither and tells both."""

import shlex
import sys

import pytest

from probes import api

PROGRAMS = {
    "caught.py": "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()",
    "thread.py": "import threading\nthreading.Thread(target=lambda: 1 / 0).start()",
    "fails.py": "1 / 0",
    "trains.py": "for step in range(30): print(f'step {step} loss {1 / (step + 1):.3f}')",
}
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2024-05-01T10:00:00 DUE TO TIME LIMIT ***"
)


@pytest.fixture
def explain(start, tmp_path):
    for name, text in PROGRAMS.items():
        (tmp_path / name).write_text(text)

    def from_script(script):
        define = f'py() {{ {shlex.quote(sys.executable)} "$@"; }}'
        start("bash", "-c", f"{define}; exec > job.log 2>&1; {script}").wait(60)
        return api.explain(tmp_path / "job.log")

    return from_script


@pytest.mark.parametrize(
    ("script", "reading"),
    [
        ("py caught.py", "may have caught and printed"),
        ("py caught.py; echo using the defaults", "may have caught this error"),
        ("py thread.py", "may have done without that worker"),
        ("py fails.py; echo loading the data", "may be a later run's"),
        (f"py trains.py; echo '{TIME_LIMIT}'; echo Resuming from last.pt", "may start on line 32"),
    ],
)
def test_the_other_reading_is_named(explain, script, reading):
    (finding,) = explain(script).findings
    assert finding.confidence != "confirmed"
    assert reading in " ".join(finding.evidence)


def test_an_exit_status_leaves_no_doubt(explain):
    (finding,) = explain(
        "py fails.py; echo 'srun: error: n1: task 0: Exited with exit code 1'"
    ).findings
    assert "may have" not in " ".join(finding.evidence)


def test_a_fatal_error_before_other_work_is_quoted(explain):
    report = explain("py fails.py; py trains.py")
    assert (report.outcome, report.findings) == ("unknown", [])
    assert any("may have failed" in note and "ZeroDivisionError" in note for note in report.notes)
