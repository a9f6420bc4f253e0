"""A neighbour's out-of-memory kill is not the job's. A plain folder stands in for the cgroup."""

import os
import signal
import subprocess
import sys

import pytest

from probes.collect.linux import limits
from probes.store import folder
from probes.watch.oom_kills import OomKills
from tests.support import until

# The command line, which here prints a line after each sample.
HARNESS = """
import pathlib, runpy, sys
from probes.collect.linux import limits
from probes.watch.oom_kills import OomKills
limits.cgroups = lambda pid: [pathlib.Path("cgroup")]
def sample(self, pids, original=OomKills.sample):
    original(self, pids)
    print("sampled", file=sys.stderr, flush=True)
OomKills.sample = sample
runpy.run_module("repro", run_name="__main__")
"""


@pytest.fixture
def count(tmp_path):
    """Returns a function that sets the stand-in's count of kills."""

    def set_to(kills):
        (tmp_path / "next").write_text(f"oom_kill {kills}\n")
        (tmp_path / "next").replace(tmp_path / "cgroup" / "memory.events")

    (tmp_path / "cgroup").mkdir()
    set_to(0)
    return set_to


@pytest.mark.parametrize(("own_kills", "cause"), [(1, "out-of-memory"), (0, "killed")])
def test_only_a_kill_as_the_job_dies_is_its_own(start, count, tmp_path, own_kills, cause):
    job = ["sh", "-c", "echo $$; exec sleep 60"]
    harness = start(sys.executable, "-c", HARNESS, "run", "--out", "out", "--", *job)

    def await_samples(number):
        for _ in range(number):
            until(harness.stderr, "sampled")

    pid = int(harness.stdout.readline())
    await_samples(1)
    count(1)  # the neighbour's
    await_samples(5)
    harness.send_signal(signal.SIGSTOP)  # so that it sees both at once, however slow we are
    count(1 + own_kills)
    os.kill(pid, signal.SIGKILL)
    harness.send_signal(signal.SIGCONT)
    harness.communicate()
    (finding,) = folder.read_report(tmp_path / "out").findings
    assert (finding.cause, finding.confidence) == (cause, "confirmed")


def test_a_kill_is_not_confirmed_if_a_neighbour_ended_with_the_job(start, count, tmp_path):
    neighbour = start("sleep", "60")
    (tmp_path / "cgroup" / "cgroup.procs").write_text(f"{neighbour.pid}\n")
    job = ["sh", "-c", "echo $$; exec sleep 60"]
    harness = start(sys.executable, "-c", HARNESS, "run", "--out", "out", "--", *job)
    pid = int(harness.stdout.readline())
    until(harness.stderr, "sampled")
    harness.send_signal(signal.SIGSTOP)
    count(1)
    neighbour.kill()
    os.kill(pid, signal.SIGKILL)
    harness.send_signal(signal.SIGCONT)
    harness.communicate()
    (finding,) = folder.read_report(tmp_path / "out").findings
    assert (finding.cause, finding.confidence) == ("out-of-memory", "likely")


def test_a_kill_is_kept_for_a_process_that_is_slow_to_go(count, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "cgroups", lambda pid: [tmp_path / "cgroup"])
    kills = OomKills()
    with subprocess.Popen(["sleep", "60"]) as victim:
        for _ in range(5):
            kills.sample([victim.pid])
        count(1)
        victim.kill()
        for _ in range(5):
            kills.sample([victim.pid])
    kills.sample([])
    assert kills.recent()["cgroup"] == 1
