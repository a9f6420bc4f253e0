import json
import os
import shutil
import sys
from pathlib import Path

import pytest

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
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["notes.txt", "used"]
    assert (tmp_path / "used" / "notes.txt").read_text() == "mine"


def test_the_terminal_leads_with_the_cause_and_then_the_line(repro, scenario, tmp_path):
    done = repro("run", "--", *scenario("crashes", "wrapped_elements").command)
    assert (done.returncode, done.stdout) == (139, "")
    assert done.stderr.lstrip().startswith("Row 8,000,000 of a 9,000,000 x 300 float32 array")
    parts = ["index-overflow", "native().scale_row(", "2^32", "What to do", "which crashed"]
    assert sorted(parts, key=done.stderr.index) == parts
    (evidence,) = (tmp_path / "repro-out").iterdir()
    assert {each.name for each in evidence.iterdir()} == {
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
    assert repro("run", "--out", "out", "--", *job, env=variables).returncode == 139
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert (report["findings"][0]["cause"], report["unavailable"]) == ("null-pointer", [])


def test_doctor_tries_each_probe(repro):
    done = repro("doctor")
    assert done.returncode == 0
    for probe in ("crash capture", "faulthandler", "arrays", "--guard"):
        assert f"works        {probe}\n" in done.stdout
