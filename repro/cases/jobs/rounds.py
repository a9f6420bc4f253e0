"""Rounds of work that arrive on a schedule, and the job's own account of them."""

from __future__ import annotations

import json
import mmap
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

# These import modules and start workers. Making up for that would begin the job with a rush.
SLOW_FIRST_ROUNDS = 5


def rounds(
    count: int, every_s: float, pids: Callable[[], list[int]] = lambda: [os.getpid()]
) -> Iterator[int]:
    """Number the rounds. After each, print their pace and how far the memory of `pids` has risen.

    It is printed every time, since the job may be killed in the next round.
    """
    times: list[float] = []
    resident: list[int] = []
    due = 0.0
    for number in range(count):
        # A round that runs late is made up for by the next ones, so the pace holds through a pause.
        due = every_s + (time.monotonic() if number < SLOW_FIRST_ROUNDS else due)
        yield number
        time.sleep(max(due - time.monotonic(), 0))
        times.append(time.monotonic())
        resident.append(sum(map(_resident, pids())))
        # The first fifth is warm-up. The least of several rounds leaves out passing temporaries.
        fifth = len(times) // 5
        if fifth:
            account = {
                "rounds": len(times),
                "rounds_a_second": round((len(times) - 1 - fifth) / (times[-1] - times[fifth]), 3),
                "risen_bytes": min(resident[-fifth:]) - min(resident[fifth : 2 * fifth]),
            }
            print(json.dumps(account), flush=True)


def _resident(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
