"""repeat, bisect and matrix from the command line."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from rich.console import Console

from probes.support.errors import UserError
from repro.render import searches
from stress.results import read_result

REPRO = [sys.executable, "-m", "repro"]
STORED = Path(__file__).parents[1] / "stress" / "stored"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def repro(*arguments, **options):
    return subprocess.run([*REPRO, *arguments], capture_output=True, text=True, **options)


def test_bisect_resumes_after_ctrl_c_and_repeats_no_finished_trial():
    # The third run tells the test that it has begun, and waits to be interrupted.
    job = """
        echo {n} >> runs
        if [ $(wc -l < runs) = 3 ]; then echo $$ > started; exec sleep 100; fi
        [ {n} -lt 3 ]
    """
    command = [
        *REPRO,
        "bisect",
        "--param",
        "n=1..4",
        "--out",
        "out",
        "--in-place",
        "--",
        "sh",
        "-c",
        job,
    ]
    os.mkfifo("started")
    # A test run in the background inherits SIGINT as ignored.
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore) as first:
        pid = int(Path("started").read_text())
        first.send_signal(signal.SIGINT)
        said = first.communicate()[1]
    assert first.returncode == -signal.SIGINT
    assert "run the same command with --out out" in said and "Traceback" not in said
    assert not psutil.pid_exists(pid)

    assert subprocess.run(command, capture_output=True).returncode == 0
    result = json.loads(Path("out/bisect.json").read_text())
    assert (result["last_good"], result["first_bad"]) == (2, 3)
    assert len(Path("runs").read_text().split()) == result["trials"] + 1


def test_repeat_exits_0_only_if_nothing_failed():
    clean = repro("repeat", "-n", "2", "--out", "clean", "--", "true")
    assert clean.returncode == 0
    assert "may still be up to 84.2%" in clean.stdout
    assert "Trial 2 of 2: ok" in clean.stderr

    failing = repro("repeat", "-n", "1", "--", sys.executable, "-c", "raise OSError('[red]x[/b]')")
    assert failing.returncode == 1
    assert "[red]x[/b]" in failing.stdout


def test_a_matrix_in_which_nothing_can_run_is_no_pass(tmp_path):
    bare = {"PATH": str(tmp_path), "REPRO_CACHE": str(tmp_path / "cache")}
    done = repro("matrix", "--blas", "mkl", "--out", "out", "--", "python", "-V", env=bare)
    (cell,) = json.loads(Path("out/matrix.json").read_text())["cells"]
    assert (done.returncode, cell["outcome"], cell["provider"]) == (3, "unavailable", None)
    assert "put micromamba on PATH" in done.stdout


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("repeat -n 0 -- true", "-n"),
        ("repeat -n 2", "nothing to run"),
        ("repeat -n 2 -- no-such-program", "no-such-program"),
        ("bisect --param n=1..9 -- true {m}", "has no {n}"),
        ("bisect --param n=9..1 -- true {n}", "smaller number first"),
        ("matrix --blas wheel,veclib qr-hang", "choose from wheel"),
        ("matrix --python 2.7 -- python x.py", "from 3.7 on"),
        ("matrix python x.py", "put `--` before"),
        ("matrix --arm nope overflow", "choose from faulty"),
        ("matrix qr-hang --trigger rain", "'memory', 'fork'"),
        ("matrix --blass mkl overflow", "No such option"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(line, complaint):
    done = repro(*line.split())
    (said,) = done.stderr.splitlines()
    assert complaint in said
    assert done.returncode == 2
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("repeat", "7 of 20 trials failed: 35.0% (95% interval 15.4% to 59.2%)"),
        ("bisect", "n=357,914 passes and n=357,915 fails."),
        ("reduce", "datetime.date(1, 0, 1)"),
        ("matrix", "Fails (blas-stall) with wheel. Passes with mkl."),
    ],
)
def test_results_of_schema_1_stay_readable(kind, shown):
    result, page = read_result(STORED / kind), io.StringIO()
    searches.show(result, Console(file=page, width=200))
    assert shown in page.getvalue()
    assert result.evidence.startswith("trials/")


@pytest.mark.parametrize(
    ("content", "complaint"), [('{"schema": 2}', "upgrade"), ('{"schema": 1}', "damaged")]
)
def test_a_newer_or_damaged_result_is_refused(content, complaint):
    Path("bisect.json").write_text(content)
    with pytest.raises(UserError, match=complaint):
        read_result(Path())
