"""The case framework, through a case in a file outside the repository."""

import json
import subprocess
import sys
import textwrap

import pytest

from repro.cases.catalog import BUILT_IN

JOB = """
import ctypes, json, sys
if sys.argv[1] == "crash":
    ctypes.string_at(0)
if sys.argv[1] != "idle":
    print(json.dumps({"total": 6 if sys.argv[1] == "right" else 5}))
"""

PREAMBLE = """
from repro.cases import *
right = Works(Check("the total is 6 [bold]", lambda run: run.measured["total"] == 6))
wrong = WrongResult(Check("the total is not 6", lambda run: run.measured["total"] != 6))
crashes = Fails("crash", "null-pointer")
"""


@pytest.fixture
def repro(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "job.py").write_text(JOB)
    for decoy in ("engine", "probes", "stress"):
        (tmp_path / f"{decoy}.py").write_text("raise SystemExit('a decoy was imported')")

    def run(*arguments, case=None):
        if case:
            (tmp_path / "mine" / "case.py").write_text(PREAMBLE + textwrap.dedent(case))
        command = [sys.executable, "-m", "repro", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def verdicts(out):
    arms = json.loads((out / "case.json").read_text())["arms"]
    return {arm["name"]: arm["as_declared"] for arm in arms}


def test_arms_that_do_as_declared_exit_0(repro, tmp_path):
    case = """
        def arms(settings):
            return [
                Arm("faulty", "job.py", crashes, args=["crash"]),
                Arm("silent", "job.py", wrong, args=[settings.options["sum-by"]]),
                Arm("fixed", "job.py", right, args=["right"]),
                Arm("upstream", "job.py", crashes, python="3.99"),
            ]
        CASE = Case("mine", "A sum", arms, options=[Option("sum-by", ["right", "wrong"])])
    """
    done = repro("mine/case.py", "--out", "out", "--sum-by", "wrong", case=case)
    assert done.returncode == 0, done.stdout + done.stderr
    assert verdicts(tmp_path / "out") == {"faulty": True, "silent": True, "fixed": True}
    assert json.loads((tmp_path / "out/faulty/report.json").read_text())["outcome"] == "crash"
    assert "the total is 6 [bold]" in done.stdout


def test_exit_status_0_alone_satisfies_no_arm(repro, tmp_path):
    case = """
        CASE = Case("mine", "A sum", [
            Arm("no-crash", "job.py", crashes, args=["right"]),
            Arm("no-work", "job.py", right, args=["idle"]),
            Arm("bad-work", "job.py", right, args=["wrong"]),
            Arm("no-damage", "job.py", wrong, args=["right"]),
            Arm("other-cause", "job.py", Fails("crash", "use-after-free"), args=["crash"]),
        ])
    """
    done = repro("mine/case.py", "--out", "out", case=case)
    assert done.returncode == 1
    assert list(verdicts(tmp_path / "out").values()) == [False] * 5
    assert "the run gave no 'total'" in done.stdout
    assert "it was crash, null-pointer" in done.stdout


def test_a_case_that_needs_more_memory_than_there_is_refuses_at_once(repro, tmp_path):
    case = """
        CASE = Case("mine", "A sum", [
            Arm("small", "job.py", right, args=["right"]),
            Arm("huge", "job.py", right, args=["right"], max_memory="900T"),
        ])
    """
    done = repro("mine/case.py", case=case)
    assert done.returncode == 3
    assert "huge arm needs" in done.stderr
    assert not (tmp_path / "repro-out").exists()


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        ("CASE = Case('mine', 'x', [Arm('a', 'job.py', Works())])", "case.py:6: TypeError"),
        ("CASE = Case('mine', 'x', [Arm('../a', 'job.py', right)])", "can't be a name"),
        ("CASE = Case('mine', 'x', [Arm('a', 'lost.py', right)])", "correct arm a's script"),
        ("CASE = Case('mine', 'x', [Arm('a', 'job.py', right)] * 2)", "two arms"),
        ("CASE = Case('mine', 'x', [Arm('a', 'job.py', right, pins=['a b'])])", "requirement"),
        ("CASE = (", "SyntaxError"),
        ("raise SystemExit('the training began')", "repro run -- python"),
    ],
)
def test_a_mistake_in_the_file_is_one_line(repro, case, complaint):
    done = repro("mine/case.py", case=case)
    (line,) = done.stderr.splitlines()
    assert complaint in line
    assert done.returncode == 2


def test_a_used_folder_is_left_alone(repro, tmp_path):
    done = repro("overflow", "--out", "mine")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["job.py"]


def test_the_cases_are_listed_and_a_near_miss_is_pointed_out(repro):
    assert [line.split()[0] for line in repro("list").stdout.splitlines()] == list(BUILT_IN)
    assert "did you mean overflow?" in repro("overflwo").stderr


@pytest.mark.stress
@pytest.mark.timeout(600)
def test_a_matrix_holds_each_cell_to_the_arm(repro, tmp_path):
    (tmp_path / "mine" / "old.py").write_text(
        "import ctypes, six\nif six.__version__ == '1.15.0': ctypes.string_at(0)"
    )
    case = "CASE = Case('mine', 'x', [Arm('faulty', 'old.py', crashes, pins=['six==1.15.0'])])"
    done = repro("matrix", "mine/case.py", "--pin=six==1.15.0,1.16.0", "--out=out", case=case)
    cells = json.loads((tmp_path / "out/matrix.json").read_text())["cells"]
    assert [(cell["outcome"], cell["as_expected"]) for cell in cells] == [
        ("crash", True),
        ("ok", False),
    ]
    assert done.returncode == 1
