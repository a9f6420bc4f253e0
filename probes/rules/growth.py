"""The growth family. The line that allocates is often innocent, so a finding names the holder."""

from collections.abc import Callable
from typing import NamedTuple

from probes.evidence import Evidence
from probes.evidence.growth import GrowthProbe, Holder, Limit, Orphans, Site
from probes.evidence.process import Frame, Process
from probes.report import Finding, Place
from probes.rules.claims import Claim, capital, process_name, to_finding
from probes.rules.places import Places
from probes.rules.trend import Trend, memory_trend, thread_trend
from probes.units import counted, duration, size

# A suspect must account for this much of what the process gained. The allocator's rounding and the
# census's sampling lose the rest.
_MOST_OF_IT = 0.4
# In a job that ended well, growth must have filled this much of the run, and lasted to about its end.
_SHARE_OF_RUN, _LAST_SHARE, _LAST_S = 0.25, 0.1, 1.5
# With no examination to rule out an import or a load, a rise must last this long.
_UNEXAMINED_S = 10.0


class _Scene(NamedTuple):
    probe: GrowthProbe
    evidence: Evidence
    places: Places

    def explains(self, gained: int) -> bool:
        return self.probe.gained > 0 and gained >= _MOST_OF_IT * self.probe.gained

    @property
    def sites(self) -> list[Site]:
        """What memray saw survive. One block alone may be just the batch in hand."""
        return sorted(self.probe.sites, key=lambda each: (each.count < 2, -each.bytes))


def growth_findings(evidence: Evidence, places: Places, ended_well: bool) -> list[Finding]:
    samples = evidence.timeline.total
    run = samples[-1].time if samples else 0.0
    shortest = _SHARE_OF_RUN * run if ended_well else 0.0
    slack = max(_LAST_S, _LAST_SHARE * run) if evidence.finish else 0.0
    memory, threads = memory_trend(samples, shortest, slack), thread_trend(samples, shortest, slack)
    trend = threads or memory
    if trend is None:
        return []
    probes = [each for each in evidence.growth if each.time >= trend.start]
    # An examination from the first half may have caught some earlier phase, such as loading.
    probes = [each for each in probes if each.time >= trend.start + trend.seconds / 2] or probes[
        -1:
    ]
    scenes = [_Scene(probe, evidence, places) for probe in reversed(probes)]
    if threads and (leak := _thread_leak(scenes[:1], threads, memory)):
        return [leak]
    if memory is None:
        return []
    for scene in scenes:
        if _will_level_off(scene):
            return []
        if claim := next(filter(None, (rule(scene) for rule in RULES)), None):
            return [_finding(claim, scene, memory)]
    if scenes:
        return [_finding(_unexplained(scenes[0]), scenes[0], memory)]
    if ended_well and memory.seconds < _UNEXAMINED_S:
        return []
    return [
        _finding(
            _unexplained(None),
            _Scene(GrowthProbe(process=Process(0), time=0), evidence, places),
            memory,
        )
    ]


def nearest_limit(evidence: Evidence) -> Limit | None:
    limits = [each for each in evidence.limits if each.kind != "shared-memory"]
    return min(limits, key=lambda each: each.room, default=None)


def outlook(trend: Trend, evidence: Evidence) -> str:
    """The rate, and how long it leaves."""
    rate = (
        f"{size(trend.rate)} a second"
        if trend.rate >= 1e5
        else f"{size(trend.rate * 3600)} an hour"
    )
    limit = nearest_limit(evidence)
    has_failed = evidence.finish and evidence.finish.status
    if limit is None or has_failed:
        return rate
    left = duration(max(limit.room, 0) / trend.rate)
    return f"{rate}, which leaves about {left} to {limit.name} ({size(limit.bytes)})"


def _finding(claim: Claim, scene: _Scene, trend: Trend) -> Finding:
    probe, places = scene.probe, scene.places
    claim.evidence.insert(
        0,
        f"Memory rose steadily from {size(trend.first)} to {size(trend.last)} in "
        f"{duration(trend.seconds)}: {outlook(trend, scene.evidence)}.",
    )
    stacks = [site.python for site in scene.sites[:2] if scene.explains(2 * site.bytes)]
    if stacks and claim.cause != "native-leak":
        innocence = ", which need not be at fault" if claim.cause != "unexplained-growth" else ""
        claim.evidence.append(f"memray saw it allocated at {places.line(stacks[0])}{innocence}.")
    if probe.process.pid not in (0, scene.evidence.run.pid):
        claim.evidence.append(f"This is in {process_name(probe.process, scene.evidence.run.pid)}.")
    claim.facts |= {"rate": round(trend.rate), "first": int(trend.first), "last": int(trend.last)}
    if probe.capture:
        claim.facts["capture"] = probe.capture
    stacks += [thread.python for thread in probe.threads]
    lines = places.ranked(*stacks)
    own = [each for each in claim.related if places.has_own([Frame(each.file, 0, "")])]
    # The holder's line first, then the allocating one, and the rest as they come.
    allocating = lines[:1] * bool(scene.sites)
    where = [*own[:1], *allocating, *own[1:], *lines, *claim.related]
    finding = to_finding(claim, where)
    finding.signature = to_finding(claim, claim.related or lines * bool(scene.sites)).signature
    return finding


def _places(frames: list[Frame]) -> list[Place]:
    return [frame.place for frame in frames if frame.line]


def _top_holder(scene: _Scene) -> Holder | None:
    """Several holders may share the growth between them, as parallel lists do."""
    holders = sorted(scene.probe.holders, key=lambda each: -each.gained_bytes)
    # The growth began well before the first count, so its holder was heavy already.
    holders = [each for each in holders if each.bytes >= 1.3 * each.gained_bytes]
    return holders[0] if scene.explains(sum(each.gained_bytes for each in holders)) else None


def _will_level_off(scene: _Scene) -> bool:
    """A bounded cache that fills, or pages of an existing block that are touched for the first time."""
    probe, holder, limit = scene.probe, _top_holder(scene), nearest_limit(scene.evidence)
    has_failed = scene.evidence.finish and scene.evidence.finish.status
    if probe.sharing or has_failed:
        return False
    if holder and holder.capacity and 0 < holder.items <= holder.capacity:
        still_to_come = holder.bytes / holder.items * (holder.capacity - holder.items)
        return limit is None or still_to_come < limit.room
    return not holder and probe.gained > 0 and not scene.explains(probe.mapped)


def _copy_on_write(scene: _Scene) -> Claim | None:
    sharing = scene.probe.sharing
    copied = sum(each.copied for each in sharing)
    if not sharing or not scene.explains(copied):
        return None
    workers = counted(len(sharing), "forked worker")
    lines = [
        f"In {duration(scene.probe.seconds)}, {size(copied)} of shared pages turned private in "
        f"{workers}, whose resident size hardly changed.",
        f"Each may copy up to {size(max(each.shared for each in sharing))} more.",
    ]
    related = []
    for holder in scene.probe.holders[:1]:
        lines.append(
            f"The parent's longest container is {_chain(holder)}. Reading a Python object changes "
            "its reference count, and so copies its page."
        )
        related += _places(holder.defined)
    if fork := sharing[0].process.fork:
        related += scene.places.ranked(fork.frames)[:1]
    return Claim(
        "copy-on-write",
        "confirmed",
        f"{capital(workers)} gradually copy memory that they shared with their parent.",
        lines,
        "Keep data that workers read in a few large numpy, Arrow or torch buffers, not in lists or "
        "dicts of Python objects.",
        {"holder": scene.probe.holders[0].path if scene.probe.holders else None},
        related,
    )


def _chain(holder: Holder) -> str:
    kind, contents = (
        name.rpartition(".")[2].lstrip("_") for name in (holder.type, holder.contents)
    )
    is_each_item = abs(holder.count - holder.items) < holder.items / 10  # the rest is sampling
    count = holder.items if is_each_item else holder.count
    inside = f" -> {counted(count, contents)}" if holder.contents != holder.type else ""
    return f"`{holder.path}` -> {kind}{inside}, {size(holder.bytes)}"


def _retained(scene: _Scene) -> Claim | None:
    holder = _top_holder(scene)
    if holder is None:
        return None
    gain = f"{counted(holder.gained_items, 'item')} and " if holder.gained_items > 0 else ""
    lines = [
        f"In {duration(scene.probe.seconds)} it gained {gain}{size(holder.gained_bytes)}, while "
        f"the process gained {size(scene.probe.gained)}.",
        *(
            f"`{other.path}` gained {size(other.gained_bytes)} too."
            for other in scene.probe.holders
            if other is not holder and other.gained_bytes > holder.gained_bytes / 5
        ),
    ]
    advice = "Keep only what is needed: bound it, clear it, or write the results out as they come."
    if "lru_cache" in holder.type:
        advice = "Give the cache a maxsize, and check that its arguments ever repeat."
    if holder.gained_graph_nodes > 1:
        lines.append("Its tensors also keep their autograd graphs alive.")
        advice = _DETACH
    summary = f"Memory grows because objects are kept: {_chain(holder)}."
    facts = {"holder": holder.path, "holder_bytes": holder.bytes, "items": holder.items}
    return Claim(
        "retained-objects", "confirmed", summary, lines, advice, facts, _places(holder.defined)
    )


_DETACH = "Keep tensor.item() or tensor.detach() instead, or compute it under torch.no_grad()."


def _retained_unseen(scene: _Scene) -> Claim | None:
    """Holders of what the census can count but not weigh."""
    for holder in scene.probe.holders:
        if holder.gained_graph_nodes > 1:
            what, advice = "tensors with their autograd graphs", _DETACH
            gain = counted(holder.gained_graph_nodes, "graph node")
        elif min(holder.gained_opaque, holder.gained_items) > 1:
            what, advice = (
                "objects that own native memory",
                "Close them, or keep only their results.",
            )
            gain = counted(holder.gained_opaque, "compiled object")
        else:
            continue
        return Claim(
            "retained-objects",
            "likely",
            f"Memory grows because `{holder.path}` keeps {what}.",
            [
                f"In {duration(scene.probe.seconds)} it gained {gain}, whose memory Python can't "
                f"weigh, while the process gained {size(scene.probe.gained)}."
            ],
            advice,
            {"holder": holder.path, "items": holder.items},
            _places(holder.defined),
        )
    return None


def _orphans(scene: _Scene, why: str) -> Orphans | None:
    found = [each for each in scene.probe.orphans if each.why == why]
    heaviest = max(found, key=lambda each: each.gained_bytes, default=None)
    return heaviest if heaviest and scene.explains(heaviest.gained_bytes) else None


def _reference_cycle(scene: _Scene) -> Claim | None:
    cycle = _orphans(scene, "cycle")
    if cycle is None:
        return None
    why = "It counts objects, not bytes, and seldom looks at old ones."
    return Claim(
        "reference-cycle",
        "confirmed",
        f"Finished objects wait for the garbage collector, because they form a cycle: {cycle.description}.",
        [
            f"In {duration(scene.probe.seconds)}, about {counted(cycle.gained_count, 'such cycle')} "
            f"became unreachable, holding {size(cycle.gained_bytes)}, mostly as {cycle.contents}.",
            f"Only a collection frees a cycle. {why}"
            if scene.probe.collector_enabled
            else "Only a collection frees a cycle, and the job has disabled the collector.",
        ],
        "Break the cycle (a weakref, or clear the link when done), or call gc.collect() each round.",
        {"holder": cycle.description},
        _places(cycle.defined),
    )


def _leaked_reference(scene: _Scene) -> Claim | None:
    leak = _orphans(scene, "leaked-reference")
    if leak is None:
        return None
    return Claim(
        "native-leak",
        "confirmed",
        f"C code leaks references to {leak.description}, so they and all that they hold are never freed.",
        [
            f"In {duration(scene.probe.seconds)}, about {leak.gained_count:,} of them appeared, "
            f"holding {size(leak.gained_bytes)}, mostly as {leak.contents}.",
            "They have references, but no Python object or frame holds one, and they are in no cycle.",
            *(
                f"The memory was allocated at {scene.places.line(each.python)}, which need not be at fault."
                for each in scene.sites[:1]
            ),
        ],
        "The fault is in a compiled extension. Try another version of it (`repro matrix --pin`), "
        "and report it upstream.",
        {"holder": leak.description},
    )


def _native_leak(scene: _Scene) -> Claim | None:
    """memray saw the memory allocated and not freed, and the census found nobody who holds it."""
    sites = [each for each in scene.sites if each.count > 1]
    if not scene.probe.counted or not scene.explains(sum(each.bytes for each in sites)):
        return None
    site = sites[0]
    names = [each.symbol for each in site.native if not each.symbol.startswith("<")][:3]
    is_python_object = any(
        "arena" in name.lower() or "PyObject_" in name or "PyMem" in name for name in names[:2]
    )
    if site.collecting or (is_python_object and not scene.probe.complete):
        return None
    is_whole_run = scene.evidence.run.options.memray == "always"
    period = "Since the start" if is_whole_run else f"In {duration(scene.probe.seconds)}"
    through = f", through {' < '.join(names)}" if names else ""
    return Claim(
        "native-leak",
        "likely",
        f"Memory that native code allocates at {scene.places.line(site.python)} is never freed, "
        "and no Python object was found that holds it.",
        [
            f"{period}, {counted(site.count, 'block')} of {size(site.bytes)} in "
            f"all came from {site.allocator}{through}, and stayed.",
            "No module, frame or cycle gained enough to account for them.",
        ],
        "Look for a missing free, close or destroy call that belongs with this line. If there is "
        "none, the library leaks: try another version, and report it upstream.",
        {"holder": None, "allocator": names},
    )


def _unexplained(scene: _Scene | None) -> Claim:
    if scene is None or not scene.probe.counted:
        lines = ["The process could not be examined while it grew."]
    else:
        lines = [
            "No module, frame or cycle that the census reached gained enough to account for it."
        ]
        if any(site.collecting for site in scene.sites[:1]):
            lines.append(
                "It is allocated inside a comprehension, whose result may be what holds it."
            )
    return Claim(
        "unexplained-growth",
        "confirmed",
        "Memory grows steadily. The evidence does not show what holds it.",
        lines,
        "Rerun with `--memray always` and open the capture with `memray flamegraph --leaks`. If "
        "that shows nothing, suspect fragmentation: try MALLOC_ARENA_MAX=2, or another allocator.",
    )


def _thread_leak(scenes: list[_Scene], threads: Trend, memory: Trend | None) -> Finding | None:
    if not scenes:
        return None
    probe, evidence, places = scenes[0]
    crowd = probe.crowd
    lines = [
        f"The job's threads rose steadily from {threads.first:,.0f} to {threads.last:,.0f} in {duration(threads.seconds)}."
    ]
    stacks = []
    if crowd:
        stacks = [crowd.origin, crowd.python]
        started = f" were started at {places.line(crowd.origin)} and" if crowd.origin else ""
        at = places.line(crowd.python) if crowd.python else "the same place in native code"
        lines.append(f"{counted(probe.crowd_size, 'thread')}{started} stand at {at}.")
    if memory:
        lines.append(f"Memory grows with them: {outlook(memory, evidence)}.")
    claim = Claim(
        "thread-leak",
        "confirmed",
        "Threads pile up: the job keeps starting them, and they never end.",
        lines,
        "Create the thread or pool once and reuse it, or shut it down and join it after each use.",
        {
            "threads": int(threads.last),
            "threads_per_second": round(threads.rate, 2),
            "rate": round(memory.rate) if memory else 0,
        },
    )
    best = [
        place for stack in stacks for place in places.ranked(stack)[:1] if places.has_own(stack)
    ]
    return to_finding(
        claim, [*best, *places.ranked(*stacks, *(each.python for each in probe.threads))]
    )


# What the census weighed comes first, then what it could only count, then what only memray saw.
RULES: tuple[Callable[[_Scene], Claim | None], ...] = (
    _copy_on_write,
    _retained,
    _reference_cycle,
    _leaked_reference,
    _retained_unseen,
    _native_leak,
)
