"""Read what ties a line to a job: its time, its job's id, and whether it is the kernel's."""

import re
from datetime import datetime

YEAR_S = 366 * 86_400
"""Many stamps have no year, so times are seconds since the start of a leap year."""

# A stamp stands near the start of its line, after any launcher's labels.
_MAX_LENGTH = 160
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = re.compile(r"[T ](\d\d):(\d\d):(\d\d)")
_DATES = (
    re.compile(r"\d{4}[-/](?P<month>\d\d)[-/](?P<day>\d\d)$"),
    re.compile(rf"(?P<month>{'|'.join(_MONTHS)}) +(?P<day>\d\d?)$"),  # date, dmesg -T, syslog
    re.compile(r"\b[IWEF](?P<month>\d\d)(?P<day>\d\d)$"),  # glog
)
_FROM_THE_KERNEL = re.compile(
    r"^\[ *\d+\.\d{6}\] |^\[\w{3} \w{3} +\d+ [\d:]{8} \d{4}\] \S|\bkernel: (?!\d)|NVRM: "
    r"|: Kill(?:ed)? process \d|\]: segfault at |\btraps: |oom-kill:constraint="
)
# The id of an array, as in 123_4, is not that of its task's own job.
_JOB = re.compile(
    r"(?:\*\*\* (?:JOB|STEP) |error: (?:Job|Step) |StepId=|task_memcg=\S*/job_"
    r"|(?<!rray )(?<![\w.])(?:SLURM_JOB_?ID|Job ?I[Dd]) *[:=] *)(\d{1,10})(?![\d_])"
)
_JOB_IN_NAME = re.compile(r"slurm-(\d+)\.(?:out|err)")


def time_in(text: str) -> int | None:
    """Returns the time of a line's first stamp that has a date, whatever its zone."""
    clock = _CLOCK.search(text, 0, _MAX_LENGTH)
    if not clock:
        return None
    for pattern in _DATES:
        if date := pattern.search(text, 0, clock.start()):
            name = date["month"]
            month = _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
            hour, minute, second = map(int, clock.groups())
            try:
                moment = datetime(2000, month, int(date["day"]), hour, minute, second)
            except ValueError:
                return None
            return int((moment - datetime(2000, 1, 1)).total_seconds())
    return None


def is_from_the_kernel(text: str) -> bool:
    may_be = text.startswith("[") or ": " in text or "oom-kill:" in text  # the search is slow
    return may_be and bool(_FROM_THE_KERNEL.search(text, 0, _MAX_LENGTH))


def job_in(text: str) -> str:
    """Returns the id of the Slurm job that a line names, or ""."""
    may_name_one = "J" in text or "S" in text or "job_" in text  # the search is slow
    found = may_name_one and _JOB.search(text)
    return found[1] if found else ""


def job_in_name(name: str) -> str:
    found = _JOB_IN_NAME.search(name)
    return found[1] if found else ""
