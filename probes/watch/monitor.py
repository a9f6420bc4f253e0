"""The supervisor's steady beat: sample, keep the evidence on disk, and enforce --max-memory."""

import os
import threading
import time
from collections.abc import Callable

from probes.collect import limits, procfs
from probes.evidence import Reason
from probes.evidence.growth import Limit
from probes.remedies import AGENT_MISSING, PRELOAD_REMEDY
from probes.report import Unavailable
from probes.watch.board import Board
from probes.watch.job import Job
from probes.watch.recorder import Recorder
from probes.watch.roster import Roster
from probes.watch.sampler import Sampler, Tick

# A ten-second job needs a few dozen samples to show a trend. A long one can go slower.
_EARLY_BEAT_S, _LATE_BEAT_S, _EARLY_S = 0.2, 1.0, 60.0
# A job can allocate gigabytes a second, so a limit needs a quicker eye.
_LIMIT_BEAT_S = 0.05
# With many processes and threads the beat slows, to keep sampling at this share of one core.
_CPU_BUDGET, _GRACE_S = 0.008, 30.0
# Events are saved as they happen. This is for the samples, which matter less as they get more.
_SAVE_EVERY_S, _SAVE_AT_LEAST_S = 5.0, 60.0
# The room left under each limit is read again once the job's size has changed by this share.
_LIMITS_STALE = 0.05
# An interpreter has run its sitecustomize long before it has used this much processor time.
_HELLO_DUE_CPU_S = 0.5


class Monitor:
    def __init__(
        self,
        job: Job,
        board: Board,
        recorder: Recorder,
        roster: Roster,
        end: Callable[[Reason], None],
    ) -> None:
        self._job, self._board, self._recorder, self._roster = job, board, recorder, roster
        self._end = end
        self._sampler = Sampler(recorder, roster)
        self._cap = recorder.evidence.run.options.max_memory
        self._checked: set[int] = set()
        self._limits_read_at = 0
        self._saved = -_SAVE_EVERY_S + 1
        self.observers: list[Callable[[Tick], None]] = []

    def run(self, stop: threading.Event) -> None:
        due = time.monotonic() + _LIMIT_BEAT_S
        while not stop.wait(_LIMIT_BEAT_S if self._cap else max(due - time.monotonic(), 0)):
            with self._recorder.probe("sampling"):
                if self._cap and self._is_over(self._cap):
                    self._beat()
                    self._end("max-memory")
                    return
                if time.monotonic() >= due:
                    beat = _EARLY_BEAT_S if self._recorder.now() < _EARLY_S else _LATE_BEAT_S
                    due = time.monotonic() + beat
                    self._beat()
                    due += min(
                        max(self._own_time() / _CPU_BUDGET - self._recorder.now() - _GRACE_S, 0),
                        2.0,
                    )

    def _own_time(self) -> float:
        """Less what measuring shared pages took, which has a budget of its own."""
        return time.thread_time() - self._sampler.sharing.spent

    def _is_over(self, cap: int) -> bool:
        pids = self._job.processes()
        states = filter(None, map(procfs.memory_state, pids))
        return sum(each.resident for each in states) > cap and self._sampler.exceeds(pids, cap)

    def _beat(self) -> None:
        self.take_events()
        tick = self._sampler.sample(self._job.processes())
        self._check_probes(tick)
        for observe in self.observers:
            observe(tick)
        if abs(tick.total - self._limits_read_at) > _LIMITS_STALE * tick.total:
            self._limits_read_at = tick.total
            self.note_limits(tick)
        if tick.time - self._saved >= max(_SAVE_EVERY_S, min(tick.time / 20, _SAVE_AT_LEAST_S)):
            self._saved = tick.time
            self.note_output()
            self._recorder.save()

    def take_events(self) -> None:
        with self._recorder.lock:
            events = list(self._board.new_events())
        for event in events:
            self._roster.take(event)

    def note_output(self) -> None:
        self._recorder.evidence.output = self._recorder.clean(self._board.output())

    def note_limits(self, tick: Tick | None = None) -> None:
        readings = tick.readings if tick else {}
        largest = max(readings, key=lambda pid: readings[pid].resident, default=os.getpid())
        found = limits.limits_of(largest)
        if self._cap:
            room = self._cap - (tick.total if tick else 0)
            found.append(Limit("--max-memory", self._cap, "tree", room))
        self._recorder.evidence.limits = found

    def _check_probes(self, tick: Tick) -> None:
        """Injection can fail in silence, so every interpreter must have said hello."""
        self._checked &= tick.readings.keys()
        for pid, reading in tick.readings.items():
            if pid in self._checked or reading.stat.cpu < _HELLO_DUE_CPU_S:
                continue
            self._checked.add(pid)
            for loss in missing_probes(pid, has_agent=bool(self._roster.member(pid).modules)):
                self._recorder.add(loss)


def missing_probes(pid: int, has_agent: bool) -> list[Unavailable]:
    maps, name = procfs.read(f"{pid}/maps"), os.path.basename(procfs.link(f"{pid}/exe"))
    losses = []
    if maps and "/_preload." not in maps:
        reason = f"{name} ran without the preloaded library, so a crash there shows only its signal"
        losses.append(Unavailable("crash capture", reason, PRELOAD_REMEDY))
    if name.startswith("python") and not has_agent:
        losses.append(AGENT_MISSING)
    return losses
