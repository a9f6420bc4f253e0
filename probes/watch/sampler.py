"""Sample the whole tree cheaply, all the time."""

import os
import time
from dataclasses import dataclass
from typing import NamedTuple

from probes.collect import procfs
from probes.evidence.growth import Sample, Series
from probes.watch import timeline
from probes.watch.recorder import Recorder
from probes.watch.roster import Roster

# The timeline draws this many processes. The total covers them all.
_MOST_SERIES = 12

# Reading how pages are shared walks the page tables, about 10 ms a gigabyte. So it is done only
# after enough page faults to have changed the answer, and for at most this share of the time.
_SHARING_BUDGET = 0.03
_SHARING_TOLERANCE = 0.0025


class Reading(NamedTuple):
    """One process at one moment."""

    stat: procfs.Stat
    resident: int
    """Bytes that can't be dropped: all but mapped files, and with what is swapped out."""
    mapped: int
    """Bytes of private, writable address space."""
    files: int


class Tick(NamedTuple):
    time: float
    readings: dict[int, Reading]
    total: int
    cpu: float
    """The cores in use since the tick before."""


@dataclass
class _Sharing:
    counted_twice: dict[int, int]
    faults: int = 0
    not_before: float = 0.0


def take_reading(pid: int) -> Reading | None:
    stat = procfs.stat(pid)
    if stat is None:
        return None
    status = procfs.fields(f"{pid}/status", "RssAnon|RssShmem|VmSwap|VmData")
    mapped = status.pop("VmData", 0)
    return Reading(stat, sum(status.values()), mapped, _open_files(pid))


def _readings(pids: list[int]) -> dict[int, Reading]:
    return {pid: reading for pid in pids if (reading := take_reading(pid))}


def _open_files(pid: int) -> int:
    try:  # from Linux 6.2 on, the folder's size is the count
        return os.stat(f"/proc/{pid}/fd").st_size or len(os.listdir(f"/proc/{pid}/fd"))
    except OSError:
        return 0


class Sampler:
    def __init__(self, recorder: Recorder, roster: Roster) -> None:
        self._recorder, self._roster = recorder, roster
        self._last = Tick(0.0, {}, 0, 0.0)
        self._sharing = _Sharing({})
        self._series: dict[int, Series] = {}

    def sample(self, pids: list[int]) -> Tick:
        now = self._recorder.now()
        readings = _readings(pids)
        elapsed = max(now - self._last.time, 0.01)
        cores = {pid: self._cpu_since(pid, reading) / elapsed for pid, reading in readings.items()}
        for pid, reading in readings.items():
            if reading.stat.state == "Z" and reading.stat.threads == 1:
                stat = reading.stat
                self._roster.note_end(pid, stat.parent, stat.wait_status, time.monotonic())
            elif pid not in self._last.readings:
                self._roster.refresh(pid)
        tick = Tick(now, readings, self._total(readings), sum(cores.values()))
        if not any(self._roster.member(pid).exiting for pid in pids[:1]):
            self._record(tick, cores)
        self._last = tick
        return tick

    def _cpu_since(self, pid: int, reading: Reading) -> float:
        before = self._last.readings.get(pid)
        return max(reading.stat.cpu - (before.stat.cpu if before else 0.0), 0.0)

    def exceeds(self, pids: list[int], cap: int) -> bool:
        """An estimate is good enough to say no, but a job is never ended on one."""
        readings = _readings(pids)
        return self._total(readings) > cap and self._total(readings, exact=True) > cap

    def _total(self, readings: dict[int, Reading], exact: bool = False) -> int:
        """The tree's memory, with each shared page counted once."""
        resident = sum(reading.resident for reading in readings.values())
        sharing = self._sharing
        if len(readings) < 2:
            sharing.counted_twice = dict.fromkeys(readings, 0)
            return resident
        faults = sum(reading.stat.faults for reading in readings.values())
        is_stale = (
            sharing.counted_twice.keys() != readings.keys()
            or abs(faults - sharing.faults) * procfs.PAGE > resident * _SHARING_TOLERANCE
        )
        if exact or (is_stale and time.monotonic() >= sharing.not_before):
            started = time.thread_time()
            sharing.counted_twice = {pid: _counted_twice(pid) for pid in readings}
            sharing.faults = faults
            sharing.not_before = time.monotonic() + (time.thread_time() - started) / _SHARING_BUDGET
        return resident - sum(
            # Until it is measured, a new fork is taken to share all that it has.
            min(sharing.counted_twice.get(pid, each.resident * each.stat.forked), each.resident)
            for pid, each in readings.items()
        )

    def _record(self, tick: Tick, cores: dict[int, float]) -> None:
        readings = tick.readings
        threads = sum(reading.stat.threads for reading in readings.values())
        files = sum(reading.files for reading in readings.values())
        with self._recorder.lock:
            if tick.total:
                whole = Sample(
                    tick.time, tick.total, tick.total, round(tick.cpu, 2), threads, files
                )
                timeline.append(self._recorder.evidence.timeline.total, whole)
            for pid, (stat, resident, _, files) in readings.items():
                if resident and (series := self._series_of(pid, resident, readings)):
                    own = Sample(
                        tick.time, resident, resident, round(cores[pid], 2), stat.threads, files
                    )
                    timeline.append(series.samples, own)

    def _series_of(self, pid: int, resident: int, live: dict[int, Reading]) -> Series | None:
        """A new process takes the place of one that has ended, or of one that is far smaller."""
        if pid not in self._series:
            if len(self._series) == _MOST_SERIES:
                weakest = min(
                    self._series, key=lambda each: live[each].resident if each in live else 0
                )
                if weakest in live and 2 * live[weakest].resident > resident:
                    return None
                del self._series[weakest]
            process = self._roster.process(pid)
            process.fork = None
            self._series[pid] = Series(self._recorder.clean(process))
            self._recorder.evidence.timeline.processes = list(self._series.values())
        return self._series[pid]


def _counted_twice(pid: int) -> int:
    """How much of a process's resident memory is other processes' share."""
    pages = procfs.fields(f"{pid}/smaps_rollup")
    if "Pss_Anon" not in pages:  # before Linux 5.3; this counts mapped files too
        return pages.get("Rss", 0) - pages.get("Pss", 0)
    shared_memory = procfs.fields(f"{pid}/status", "RssShmem").get("RssShmem", 0)
    return pages["Anonymous"] + shared_memory - pages["Pss_Anon"] - pages["Pss_Shmem"]
