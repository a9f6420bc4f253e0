"""A real job that is told to stop, with a stand-in for its scheduler."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import repro as api
from probes.diagnose import diagnose
from probes.store import folder

JOB = [sys.executable, "-c", "import sys; print('ready', flush=True); sys.stdin.read()"]
# As Slurm 22.05 prints it, shortened. A job's name may hold anything.
RECORD = (
    "JobId=7 JobName=a JobState=TIMEOUT UserId=me(1000) JobState=COMPLETING Reason=None Requeue=1 "
    "Restarts=0 RunTime=00:59:02 TimeLimit=01:00:00 PreemptTime={} Comment=Reason=TimeLimit"
)


@pytest.fixture
def stop_under_slurm(start_repro, tmp_path):
    def stop(answer, **variables):
        (tmp_path / "scontrol").write_text(f"#!/bin/sh\n{answer}\n")
        (tmp_path / "scontrol").chmod(0o755)
        env = os.environ | {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_JOB_ID": "7"} | variables
        watcher = start_repro("run", "--out", "out", "--", *JOB, env=env)
        watcher.stdout.readline()
        watcher.send_signal(signal.SIGTERM)
        assert watcher.wait(60) == -signal.SIGTERM
        return api.load_report(tmp_path / "out")

    return stop


def test_a_preempted_job_is_to_be_retried_in_the_same_folder(stop_under_slurm, repro, tmp_path):
    (finding,) = stop_under_slurm(f"echo '{RECORD.format('2026-01-05T04:00:00')}'").findings
    assert (finding.cause, finding.confidence, finding.retry) == ("preempted", "confirmed", True)
    assert repro("report", "out", "--check-retry").returncode == 0

    again = f"echo '{RECORD.format('None').replace('Restarts=0', 'Restarts=1')}'"
    (finding,) = stop_under_slurm(again, SLURM_RESTART_COUNT="1").findings
    assert (finding.cause, finding.retry) == ("killed", None)
    assert repro("report", "out", "--check-retry").returncode == 1
    (first,) = tmp_path.glob("out/*_run7.0.0.1")
    assert api.load_report(first).findings[0].cause == "preempted"

    evidence = folder.read_evidence(first)
    evidence.end = None  # as when SIGKILL follows
    for record, cause in [
        ({"JobState": "COMPLETING", "Reason": "TimeLimit"}, "time-limit"),
        ({"JobState": "COMPLETING", "Reason": "NodeDown", "Restarts": "1"}, "node-failure"),
        ({"JobState": "COMPLETING", "FailedNode": "n3", "Restarts": "1"}, "node-failure"),
        ({"JobState": "COMPLETING", "Restarts": "1"}, "preempted"),
        ({"JobState": "RUNNING", "Restarts": "0"}, "killed"),
    ]:
        evidence.host.scheduler.record = record
        assert [finding.cause for finding in diagnose(evidence).findings] == [cause]


def test_a_siblings_record_is_not_taken_for_the_jobs(stop_under_slurm):
    sibling = "JobId=71 ArrayJobId=7 JobName=a JobState=OUT_OF_MEMORY Reason=OutOfMemory"
    answer = f"echo '{sibling}'; echo '{RECORD.format('None')}'; echo '{sibling}'"
    assert [finding.cause for finding in stop_under_slurm(answer).findings] == ["killed"]


def test_with_no_answer_the_job_was_only_killed(stop_under_slurm):
    report = stop_under_slurm("exit 1")
    assert [finding.cause for finding in report.findings] == ["killed"]
    assert "repro explain" in report.unavailable[0].remedy


def with_termination_log(path):
    """Returns the command line, told that the file is elsewhere."""
    code = f"import probes.packs.schedulers as s; s.TERMINATION_LOG = {str(path)!r}"
    return [sys.executable, "-P", "-c", f"{code}; import repro.cli; repro.cli.run()"]


@pytest.mark.parametrize(
    ("array", "expected"),
    [({}, "7"), ({"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "0"}, "7_0")],
)
def test_the_manuals_script_requeues_only_its_own_task(tmp_path, array, expected):
    manual = (Path(__file__).parents[2] / "docs" / "clusters.md").read_text()
    script = re.search(r"```sh\n(#!.*?)```", manual, re.S)[1]
    stand_ins = 'srun() { false; }; repro() { true; }; scontrol() { echo "$@"; }\n'
    env = {"PATH": os.defpath, "SLURM_JOB_ID": "7"} | array
    ran = subprocess.run(
        ["bash", "-c", stand_ins + script], env=env, capture_output=True, text=True
    )
    assert ran.stdout == f"requeue {expected}\n"


def test_a_pod_that_is_stopped_leaves_its_headline(start, tmp_path):
    container = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("needs a pid namespace")
    log = tmp_path / "termination-log"
    log.touch()
    env = os.environ | {"KUBERNETES_SERVICE_HOST": "unused"}
    pod = start(*container, *with_termination_log(log), "run", "--out", "out", "--", *JOB, env=env)
    pod.stdout.readline()
    with open(f"/proc/{pod.pid}/task/{pod.pid}/children") as children:
        os.kill(int(children.read()), signal.SIGTERM)
    assert pod.wait(60) == 143
    assert log.read_text().startswith("repro: preempted, possible")
    assert "retry true: Kubernetes stopped the pod" in log.read_text()


def test_the_jobs_own_last_words_stay(start, tmp_path):
    log = tmp_path / "termination-log"
    job = [sys.executable, "-c", "open('termination-log', 'w').write('mine'); 1 / 0"]
    assert start(*with_termination_log(log), "run", "--out", "out", "--", *job).wait(60) == 1
    assert log.read_text() == "mine"
