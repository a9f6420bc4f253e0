"""A line of the kernel's or of Slurm's explains a job only if something ties it to that job."""

import pytest

from probes import api


def steps(first=1, stamp="2025-03-03 10:00:{:02} "):
    return "".join(f"{stamp.format(n)}step {n} | loss 0.{n}1\n" for n in range(first, first + 8))


def raised(words):
    return f'Traceback (most recent call last):\n  File "/job/t.py", line 4, in <module>\n{words}\n'


def kill(stamp, program="python"):
    return f"{stamp} Out of memory: Killed process 71 ({program}) total-vm:90000kB\n"


def segfault(stamp, program):
    return f"{stamp} {program}[88]: segfault at 0 ip 007f00 sp 007ffc error 4 in libz.so.1[7f]\n"


def xid(stamp, number=79, name="python"):
    return f"{stamp} NVRM: Xid (PCI:0000:3b:00): {number}, pid=412, name={name}, Ch 00000008\n"


def cgroup(job):
    return f"{UPTIME} oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/slurm/job_{job}/step_0\n"


def stop(what, reason="", at="2025-03-03T10:00:30"):
    return f"slurmstepd: error: *** {what} ON n1 CANCELLED AT {at} {reason}***\n"


UPTIME, NOW, OLD = "[ 9120.200000]", "[Mon Mar  3 10:00:20 2025]", "[Sat Mar  1 08:12:00 2025]"
THIS_MORNING, OTHER_ZONE = "Mar 03 08:45:00 n1 kernel:", "[Mon Mar  3 05:00:20 2025]"
STEPS, UNDATED, NAMED = steps(), steps(stamp=""), "SLURM_JOB_ID=5\n" + steps()
GPU_FAULT = raised("RuntimeError: CUDA error: an illegal memory access was encountered")
VAGUE, MISTAKE = raised("RuntimeError: CUDA error: unknown error"), raised("KeyError: 'lr'")
PEER = "RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"
KILLED, KILLED_71 = "Killed\n", "run.sh: line 3:    71 Killed   ./fit\n"
LIMIT, OOM = "DUE TO TIME LIMIT ", "slurmstepd: error: Detected 1 oom_kill event in StepId={}.0.\n"

# The job's output, the machine's log, and the findings.
CASES = {
    "an old kill of another program": (STEPS + GPU_FAULT, kill(OLD, "java"), "gpu-illegal-access"),
    "a stray access to a peer": (STEPS + raised(PEER), "", "exception"),
    "a failed link": (STEPS + raised(PEER), xid(NOW, 74), "gpu-hardware"),
    "an undated kill": (UNDATED + GPU_FAULT, kill(UPTIME), "gpu-illegal-access"),
    "a kill in the same minute": (STEPS + GPU_FAULT, kill(NOW), "gpu-illegal-access"),
    "an old kill of a Python": (STEPS + KILLED, kill(OLD), "killed"),
    "a kill before the last steps": (STEPS + KILLED, kill(THIS_MORNING), "killed"),
    "an old kill of the same id": (STEPS + KILLED_71, kill(OLD), "killed"),
    "another program's kill": (UNDATED + KILLED, kill(UPTIME, "chrome"), "killed"),
    "another job's kill": (NAMED + KILLED, cgroup(6) + kill(UPTIME), "killed"),
    "a kill beside a silent job": (UNDATED, kill(UPTIME, "java"), ""),
    "a kill beside a finished job": (UNDATED + "Training finished.\n", kill(UPTIME), ""),
    "a kill that only fits": (UNDATED + KILLED, kill(UPTIME), "out-of-memory"),
    "a kill in another zone": (STEPS + KILLED, kill(OTHER_ZONE), "out-of-memory"),
    "a kill tied by time": (STEPS + KILLED, kill(OLD, "java") + kill(NOW), "out-of-memory!"),
    "a kill tied by process": (UNDATED + KILLED_71, kill(UPTIME, "solver"), "out-of-memory!"),
    "a kill tied by job": (NAMED + KILLED, cgroup(5) + kill(UPTIME), "out-of-memory!"),
    "another program's segfault": (UNDATED + KILLED, segfault(UPTIME, "gnome-shell"), "killed"),
    "a segfault beside an exception": (UNDATED + MISTAKE, segfault(UPTIME, "python3"), "exception"),
    "its segfault": (UNDATED + "Segmentation fault\n", segfault(UPTIME, "python3"), "null-pointer"),
    "an old Xid": (STEPS + VAGUE, xid(OLD), "exception"),
    "an Xid beside an exception": (STEPS + MISTAKE, xid(NOW), "exception"),
    "another program's Xid": (UNDATED, xid(UPTIME, 31, "blender"), ""),
    "its Xid": (STEPS + VAGUE, xid(NOW, 79, "Xorg"), "gpu-hardware"),
    "another job's limit": (NAMED + KILLED, stop("JOB 6", LIMIT), "killed"),
    "another job's memory": (NAMED + MISTAKE, OOM.format(6), "exception"),
    "another job's summary": (NAMED + MISTAKE, "Job ID: 6\nState: OUT_OF_MEMORY\n", "exception"),
    "an old limit": (STEPS + KILLED, stop("JOB 6", LIMIT, "2025-02-01T09:00:00"), "killed"),
    "its limit": (NAMED + KILLED, stop("JOB 6") + stop("JOB 5", LIMIT), "time-limit!"),
    "a helper's step": (STEPS + stop("STEP 5.1") + steps(20) + MISTAKE, "", "exception"),
    "a step that may be a helper's": (STEPS + stop("STEP 5.1") + steps(20), "", "killed"),
    "its step": (STEPS + stop("STEP 5.0"), "", "killed!"),
}
OF_THE_KERNEL = {name: case for name, case in CASES.items() if case[1].startswith(("[", "Mar"))}


def findings(path):
    """Returns the causes, with "!" after one that is confirmed."""
    report = api.explain(path)
    return " ".join(f.cause + "!" * (f.confidence == "confirmed") for f in report.findings)


@pytest.mark.parametrize(("output", "machine", "expected"), CASES.values(), ids=CASES)
def test_in_a_log_of_its_own(tmp_path, output, machine, expected):
    (tmp_path / "job.log").write_text(output)
    (tmp_path / "machine.log").write_text(machine)
    assert findings(tmp_path) == expected


@pytest.mark.parametrize(("output", "dmesg", "expected"), OF_THE_KERNEL.values(), ids=OF_THE_KERNEL)
def test_after_the_jobs_output(tmp_path, output, dmesg, expected):
    (tmp_path / "job.log").write_text(output + dmesg)
    assert findings(tmp_path) == expected


def test_a_line_that_is_set_aside_is_noted(tmp_path):
    (tmp_path / "job.log").write_text(STEPS + KILLED + kill(OLD, "java"))
    assert any("(java)" in note for note in api.explain(tmp_path).notes)


def test_the_kernels_log_alone_gives_its_last_kill(tmp_path):
    (tmp_path / "dmesg").write_text(kill(OLD, "java") + kill(NOW, "solver"))
    (finding,) = api.explain(tmp_path).findings
    assert (finding.confidence, finding.facts["log_lines"]) == ("likely", [2])
