"""Which scheduler a job runs under, and what it says of why it stops the job.

Every run reads this as it starts, so it must not import the registry.
"""

import re
import subprocess
from collections.abc import Mapping

from probes.evidence.ranks import Scheduler
from probes.evidence.report import Unavailable

TERMINATION_LOG = "/dev/termination-log"
"""Kubernetes shows the start of this file in a pod's status."""

# Slurm allows 30 s between SIGTERM and SIGKILL by default, and the report needs some of them.
ANSWER_TIMEOUT_S = 5.0
_FIELDS = r"\b(JobState|Reason|FailedNode|Restarts|PreemptTime|RunTime|TimeLimit)=(\S+)"


def scheduler_of(variables: Mapping[str, str]) -> Scheduler | None:
    if (job := variables.get("SLURM_JOB_ID", "")).isdecimal():
        megabytes = variables.get("SLURM_MEM_PER_NODE", "")
        return Scheduler("slurm", job, int(megabytes) << 20 if megabytes.isdecimal() else 0)
    return Scheduler("kubernetes") if "KUBERNETES_SERVICE_HOST" in variables else None


def ask(scheduler: Scheduler, variables: Mapping[str, str]) -> dict[str, str] | Unavailable:
    """Returns some fields of the job's record. A pod can't read its own with no credentials."""
    if scheduler.name != "slurm":
        return {}
    import shutil

    reason = "there is no `scontrol` on the PATH"
    if program := shutil.which("scontrol", path=variables.get("PATH")):
        try:
            answer = subprocess.run(
                [program, "--oneliner", "show", "job", scheduler.job],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=ANSWER_TIMEOUT_S,
                env=variables,
                start_new_session=True,
            )
        except OSError as error:
            reason = f"`scontrol` could not be run: {error.strerror}"
        except subprocess.TimeoutExpired:
            reason = "`scontrol show job` gave no answer in time"
        else:
            # One task of an array has the array's id, and then all of them are listed.
            records = re.split(r"\n(?=JobId=)", answer.stdout)
            own = next((text for text in records if text.startswith(f"JobId={scheduler.job} ")), "")
            # The job's name comes before these, and may hold anything.
            _, found, record = own.rpartition(" JobState=")
            if found:
                return dict(reversed(re.findall(_FIELDS, found + record)))
            reason = "`scontrol show job` failed"
    remedy = "Give the job's output to `repro explain`."
    return Unavailable("Slurm's reason", reason, remedy)
