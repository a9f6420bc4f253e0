"""Tell the out-of-memory kills that came as a process died from those earlier in the run.

The kernel's counters name no victim, and they count the kills of the job's neighbours too.
"""

import os
import signal
from collections import deque
from collections.abc import Iterable

from probes.collect.linux import limits, procfs

# The kernel counts a kill just before it sends the signal, and we may learn of the exit a sample
# after the process has gone. So the reading to compare with lies this many samples back.
_READINGS_KEPT = 3


class OomKills:
    def __init__(self) -> None:
        self._readings: deque[dict[str, int]] = deque(maxlen=_READINGS_KEPT)
        self._cgroups = limits.cgroups(os.getpid())

    def sample(self, pids: Iterable[int]) -> None:
        """Read the counters. A rise is set aside only once all these processes have survived it,
        since a large one can take a minute to die."""
        counts = limits.oom_kills(self._cgroups)
        has_risen = bool(self._readings) and counts != self._readings[0]
        if has_risen and any(procfs.has_signal(pid, "ShdPnd", signal.SIGKILL) for pid in pids):
            return
        self._readings.append(counts)

    def recent(self) -> dict[str, int] | None:
        """Returns each counter's rise that is not set aside, or None at the start of the run."""
        if len(self._readings) < _READINGS_KEPT:
            return None
        before, now = self._readings[0], limits.oom_kills(self._cgroups)
        return {counter: kills - before.get(counter, 0) for counter, kills in now.items()}
