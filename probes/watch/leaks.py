"""Notice growth, and examine the process that grows while it still does."""

import re
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from probes import helper
from probes.collect import procfs, source
from probes.collect.usage import take_reading
from probes.evidence.growth import GrowthProbe, Holder, Orphans, Sharing
from probes.report import Report, Unavailable
from probes.rules.trend import SHORTEST_S, Trend, memory_trend, thread_trend
from probes.watch.recorder import Recorder
from probes.watch.requests import Requests
from probes.watch.roster import Roster
from probes.watch.sampler import Tick
from probes.watch.tracer import Tracer

H = TypeVar("H", Holder, Orphans)

# The two counts lie at least this far apart, and further until this much has been gained, so that
# a slow leak stands out from the job's temporaries.
_SHORTEST_PROBE_S, _TELLING_GAIN = 1.2, 24_000_000
# A rise must last this share of the run so far, up to ten minutes, or a long job would be examined
# at every validation pass.
_SHARE_OF_RUN, _LONGEST_WAIT_S = 0.1, 600.0
# With less time than this left, the warning does not wait for the examination.
_URGENT_S = 30.0


class LeakWatch:
    """`observe` takes the monitor's ticks; `run` does the examining, in a thread of its own."""

    def __init__(
        self,
        recorder: Recorder,
        roster: Roster,
        requests: Requests,
        announce: Callable[[Report | str], None],
    ) -> None:
        self._recorder, self._roster, self._requests = recorder, roster, requests
        self._announce = announce
        self.tracer = Tracer(recorder, roster, requests)
        requests.on_reply = self.tracer.note_reply
        self._ticks: deque[Tick] = deque(maxlen=12)
        self._warned = False
        self._causes: list[list[str]] = []
        self._finishing: threading.Thread | None = None

    def observe(self, tick: Tick) -> None:
        self._ticks.append(tick)

    def run(self, stop: threading.Event) -> None:
        not_before = SHORTEST_S
        while not stop.wait(min(max(self._recorder.now() / 50, 0.25), 5.0)):
            with self._recorder.probe("growth detection"):
                self.tracer.keep_within_cap()
                if self._recorder.now() >= not_before and (trend := self._trend()):
                    is_examined = self._examine(trend, stop)
                    # Once two examinations agree, there is no hurry for a third.
                    is_settled = len(self._causes) > 1 and self._causes[-1] == self._causes[-2]
                    wait = (2.0 if is_settled else 0.15) * self._recorder.now()
                    not_before = self._recorder.now() + (wait if is_examined else 0.5)
        if self._finishing:
            self._finishing.join()

    def _trend(self) -> Trend | None:
        with self._recorder.lock:
            samples = self._recorder.evidence.timeline.after_imports
        shortest = min(self._recorder.now() * _SHARE_OF_RUN, _LONGEST_WAIT_S)
        memory = memory_trend(samples, 0)
        if memory and self._is_urgent(memory):
            self._warn(memory, "")
        elif memory and memory.seconds < shortest:
            memory = None
        threads = None if memory else thread_trend(samples, shortest)
        return memory or (threads and threads._replace(rate=0.0))

    def _is_urgent(self, trend: Trend) -> bool:
        limits = [each for each in self._recorder.evidence.limits if each.kind != "shared-memory"]
        return any(each.room < trend.rate * _URGENT_S for each in limits)

    def _warn(self, trend: Trend, explanation: str) -> None:
        from probes.rules.growth import outlook

        if not self._warned:
            self._warned = True
            rate = f"The job gains {outlook(trend, self._recorder.evidence)}." if trend.rate else ""
            self._announce(f"{explanation} {rate}".strip())

    def _examine(self, trend: Trend, stop: threading.Event) -> bool:
        ticks = list(self._ticks)
        first, last = ticks[0], ticks[-1]
        gains = {
            pid: now.resident
            - next(each.readings[pid] for each in ticks if pid in each.readings).resident
            for pid, now in last.readings.items()
        }
        pids = list(gains)
        if not pids:
            return False
        forked = [pid for pid in pids if last.readings[pid].stat.forked]
        probe: GrowthProbe | None
        if not trend.rate:
            probe = self._new_probe(max(pids, key=lambda pid: last.readings[pid].stat.threads))
        elif forked and sum(gains.values()) < (last.total - first.total) / 2:
            probe = self._examine_sharing(forked, trend, stop)
        else:
            probe = self._examine_process(max(pids, key=gains.__getitem__), trend, stop)
        if probe is None:
            return False
        stored = self._recorder.add(probe)
        self._recorder.save()
        self._add_stacks(probe)
        stored = self._recorder.add(probe, replacing=stored)
        if self._finishing:
            self._finishing.join()
        # Resolving memray's native stacks can take seconds, and the job may move on meanwhile.
        self._finishing = threading.Thread(
            target=self._finish, args=(probe, stored, trend, stop), daemon=True
        )
        self._finishing.start()
        return True

    def _finish(
        self, probe: GrowthProbe, stored: GrowthProbe, trend: Trend, stop: threading.Event
    ) -> None:
        with self._recorder.probe("memray"):
            self.tracer.add_sites(probe)
            self._recorder.add(probe, replacing=stored)
            if not stop.is_set():
                report = self._recorder.publish()
                grown = report.findings[:1] if report.outcome == "growth" else []
                self._causes = [*self._causes[-1:], [finding.signature for finding in grown]]
                for finding in grown:
                    self._warn(
                        trend, "" if finding.cause == "unexplained-growth" else finding.summary
                    )

    def _new_probe(self, pid: int) -> GrowthProbe:
        return GrowthProbe(process=self._roster.process(pid), time=self._recorder.now())

    def _let_it_grow(self, trend: Trend, stop: threading.Event) -> bool:
        seconds = min(_TELLING_GAIN / trend.rate, trend.seconds / 2)
        return not stop.wait(max(seconds, _SHORTEST_PROBE_S))

    def _examine_process(self, pid: int, trend: Trend, stop: threading.Event) -> GrowthProbe | None:
        has_agent = bool(self._roster.member(pid).modules)
        begun = self._ask(pid, "begin", **self.tracer.window_for(pid)) if has_agent else None
        if begun and begun.get("importing"):
            self._recorder.evidence.timeline.importing_until = self._recorder.now()
            return None
        probe, before = self._new_probe(pid), take_reading(pid)
        has_grown, after = self._let_it_grow(trend, stop), take_reading(pid)
        probe.seconds = round(self._recorder.now() - probe.time, 2)
        ended = self._ask(pid, "end", close=not self.tracer.is_always_on) if begun else None
        if (
            not has_grown
            or not before
            or not after
            or (stop.is_set() and not ended)
            or (ended and ended.get("importing"))
        ):
            return None
        probe.gained, probe.mapped = after.resident - before.resident, after.mapped - before.mapped
        if probe.gained < trend.rate * probe.seconds / 100:  # it had stopped, or was the wrong one
            return None
        if begun and ended:
            probe.capture = self.tracer.capture_of(pid)
            probe.counted, probe.complete = True, ended["complete"]
            probe.collector_enabled = ended["collector_enabled"]
            probe.pause = round(max(begun["pause"], ended["pause"]), 3)
            probe.holders = self._located(ended["holders"], Holder)
            probe.orphans = self._located(ended["orphans"], Orphans)
        return probe

    def _examine_sharing(
        self, forked: list[int], trend: Trend, stop: threading.Event
    ) -> GrowthProbe | None:
        probe = self._new_probe(self._roster.process(forked[0]).parent)
        total, before = self._ticks[-1].total, {pid: _pages(pid) for pid in forked}
        if not self._let_it_grow(trend, stop):
            return None
        probe.seconds = round(self._recorder.now() - probe.time, 2)
        probe.gained = probe.mapped = max(
            self._ticks[-1].total - total, int(trend.rate * probe.seconds)
        )
        for pid in forked:
            (private, resident), (was_private, was_resident) = _pages(pid), before[pid]
            copied = private - was_private - max(resident - was_resident, 0)
            if resident and copied > probe.gained / 50:
                probe.sharing.append(Sharing(self._roster.process(pid), copied, resident - private))
        if not procfs.stat(forked[0]) and not probe.sharing:  # they ended before we could tell
            return None
        if probe.sharing and self._roster.member(probe.process.pid).modules:
            probe.holders = self._located(
                (self._ask(probe.process.pid, "largest") or {}).get("holders", []), Holder
            )
        return probe

    def _ask(self, pid: int, step: str, **arguments: object) -> dict[str, Any] | None:
        reply = self._requests.ask(pid, step, **arguments)
        if reply is not None and "failure" not in reply:
            return reply
        if reply is not None:
            self._recorder.add(
                Unavailable("census", f"it failed ({reply['failure']})", "Please report it.")
            )
        elif self._requests.timed_out:
            reason = "the main thread stayed in native code, or the job has taken SIGURG for itself"
            self._recorder.add(Unavailable("census", reason, "Rerun with `--memray always`."))
        return None

    def _located(self, described: list[Any], kind: type[H]) -> list[H]:
        """The agent gives a scope, with a path as its `source`. The source says on which line that name is bound."""
        records = [msgspec.convert(each, kind) for each in described]
        directory = self._recorder.evidence.run.directory
        for record in records:
            record.defined = [
                place
                for scope in record.defined
                for place in source.definitions(
                    scope, re.findall(r"(?<!')\b\w+", scope.source), directory
                )
            ]
        return records

    def _add_stacks(self, probe: GrowthProbe) -> None:
        with suppress(helper.HelperFailed):
            for threads in helper.stages(
                "probes.collect.crowd:python_threads", probe.process.pid, seconds=10
            ):
                probe.threads, probe.crowd, probe.crowd_size = threads


def _pages(pid: int) -> tuple[int, int]:
    """A process's private bytes, and all its anonymous ones."""
    pages = procfs.fields(f"{pid}/smaps_rollup")
    return pages.get("Private_Dirty", 0), pages.get("Anonymous", 0)
