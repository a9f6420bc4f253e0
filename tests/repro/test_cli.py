import json
import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from probes.support.units import parse_duration
from tests.support import wait_for

STORED = Path(__file__).parent.parent / "probes" / "stored"
NULL = [sys.executable, "-c", "import ctypes; ctypes.string_at(0)"]


@pytest.mark.parametrize(
    ("words", "status", "advice"),
    [
        (["run", "--", "no-such-program"], 125, "no such command"),
        (["run", "--", "./used/notes.txt"], 125, "interpreter"),
        (["run"], 125, "nothing to run"),
        (["run", "--out", "used", "--", "true"], 125, "not empty"),
        (["run", "--out", "used/notes.txt", "--", "true"], 125, "it is a file"),
        (["run", "--out", "/proc/out", "--", "true"], 125, "another folder"),
        (["run", "--max-memory", "lots", "--", "true"], 125, "512M"),
        (["run", "--stall", "nan", "--", "true"], 125, "seconds"),
        (["run", "--timeout", "2 weeks", "--", "true"], 125, "2h"),
        (["run", "--max-memory", "8", "--", "true"], 125, "8G"),
        (["run", "--fail-on", "leaks", "--", "true"], 125, "growth"),
        (["overfloww"], 2, "overflow"),
        (["report", "used"], 2, "evidence.json"),
        (["report", "nowhere"], 2, "evidence.json"),
        (["attach", "4194303999"], 2, "no running process"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(repro, tmp_path, words, status, advice):
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "notes.txt").write_text("mine")
    done = repro(*words)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (status, "", 1)
    assert advice in done.stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["notes.txt", "used"]
    assert (tmp_path / "used" / "notes.txt").read_text() == "mine"


def test_the_terminal_leads_with_the_cause_and_then_the_line(repro, scenario, tmp_path):
    done = repro("run", "--", *scenario("crashes", "wrapped_elements").command)
    assert (done.returncode, done.stdout) == (-11, "")
    assert done.stderr.lstrip().startswith("Row 8,000,000 of a 9,000,000 x 300 float32 array")
    parts = ["index-overflow", "native().scale_row(", "2^32", "What to do"]
    assert sorted(parts, key=done.stderr.index) == parts
    (evidence,) = (tmp_path / "repro-out").iterdir()
    assert "which crashed" not in done.stderr
    full = repro("report", evidence, "--full").stdout
    assert full.index("which crashed") < full.index("Cause: index-overflow")
    assert {path.name for path in evidence.iterdir()} == {
        "evidence.json",
        "report.json",
        "report.md",
        "report.html",
    }


def test_a_moved_folder_renders_the_same_without_the_job(repro, scenario, tmp_path):
    repro("run", "--out", "out", "--", *scenario("crashes", "wild_index").command)
    written = {
        form: (tmp_path / "out" / f"report.{form}").read_text() for form in ("json", "md", "html")
    }
    shutil.move(tmp_path / "out", tmp_path / "elsewhere")
    for path in [
        *tmp_path.glob("*.py"),
        *tmp_path.glob("*.so"),
        *tmp_path.glob("elsewhere/report.*"),
    ]:
        path.unlink()
    for suffix, form in (("json", "json"), ("md", "markdown"), ("html", "html")):
        assert repro("report", "elsewhere", "--format", form).stdout == written[suffix]
    assert "native().gather(" in repro("report", "elsewhere").stdout


@pytest.mark.parametrize("on_the_path", [False, True])
def test_decoys_with_our_names_change_nothing(repro, tmp_path, on_the_path):
    for name in ("engine", "probes", "stress", "click"):
        (tmp_path / f"{name}.py").write_text("MINE = True")
    job = [*NULL[:2], f"import engine; assert engine.MINE; {NULL[2]}"]
    variables = os.environ | ({"PYTHONPATH": str(tmp_path)} if on_the_path else {})
    assert repro("run", "--out", "out", "--", *job, env=variables).returncode == -11
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert (report["findings"][0]["cause"], report["unavailable"]) == ("null-pointer", [])


def test_doctor_tries_each_probe(repro):
    done = repro("doctor")
    assert done.returncode == 0
    for probe in ("crash capture", "faulthandler", "arrays", "--guard"):
        assert f"works        {probe}\n" in done.stdout


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1e3", 1000), ("10m", 600), ("2H", 7200), ("1h30m", 5400), ("1.5 days", 129_600)],
)
def test_a_time_may_have_units(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "h", "5ms", "1h30", "-2h", "1:30", "2 months"])
def test_an_unclear_time_is_refused(text):
    assert not parse_duration(text) > 0


def test_units_and_true_byte_counts_are_taken(repro):
    flags = ["--timeout", "2h", "--stall", "10m", "--max-memory", "2000000000"]
    assert repro("run", *flags, "--", "true").returncode == 0


@pytest.mark.parametrize(
    ("failing", "ending", "status"),
    [("growth,crash", "true", 123), ("growth", "true", 0), ("crash", "exit 7", 7)],
)
def test_fail_on_changes_only_a_status_of_zero(repro, failing, ending, status):
    job = ["sh", "-c", f'"$@"; {ending}', "sh", *NULL]
    assert repro("run", "--fail-on", failing, "--", *job).returncode == status


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("repro ex", "explain"), ("repro over", "overflow"), ("repro run --on-hang k", "kill")],
)
def test_the_shell_completes_verbs_cases_and_values(repro, typed, offered):
    asked = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    done = repro(env=os.environ | asked | {"_REPRO_COMPLETE": "bash_complete"})
    assert done.stdout == f"plain,{offered}\n"


@pytest.mark.parametrize("words", ["bisect --param n=1..4 -- sleep 6{n}", "reduce -- sleep 60"])
def test_ctrl_c_kills_a_search_with_its_signal(start_repro, words):
    search = start_repro(*words.split())
    process = psutil.Process(search.pid)
    wait_for(process.children, "the first trial")
    search.send_signal(signal.SIGINT)
    assert "Traceback" not in search.communicate(timeout=60)[1]
    assert search.returncode == -signal.SIGINT
