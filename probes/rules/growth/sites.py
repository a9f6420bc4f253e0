"""Growth for which the census found no holder, judged by where the memory was allocated."""

from probes.analysis.growth import ran_out_of_memory
from probes.analysis.trend import overlap
from probes.analysis.wording import short
from probes.registry.rule import Claim, rule
from probes.rules.growth.context import GrowthContext, locations_of
from probes.support.libraries import plain_symbol
from probes.support.units import counted, duration, size

_SYMBOLS_SHOWN = 3
# If this much more was allocated and kept than the process gained, it only replaced older blocks.
_MAX_KEPT_TO_GAIN = 3
# With nothing to show what holds it, a job that has memory left must gain this much for this long.
_MIN_UNEXPLAINED_GAIN, _MIN_UNEXPLAINED_S = 100_000_000, 6.0
# It takes a third of a rise to notice it, and only then is the job asked anything.
_MIN_SHARE_IN_NATIVE_CALLS = 0.35


@rule(GrowthContext, 100)
def unfinished_comprehension(context: GrowthContext) -> Claim | None:
    """Python objects pile up while their thread never leaves one comprehension."""
    site = context.sites[0] if context.sites and context.probe.counted else None
    if not site or not site.collecting or not context.explains(site.bytes):
        return None
    if not context.is_owned_by_objects(site):
        return None
    return Claim(
        "retained-objects",
        "likely",
        "Memory grows because one comprehension, or a call such as list(), collects every result.",
        [
            f"In {duration(context.probe.seconds)}, {size(site.bytes)} of Python objects were made "
            "inside it and stayed, and no module, frame or cycle holds them."
        ],
        "Use the results as they come, through a generator, or write them out in chunks.",
        {"holder": None},
    )


@rule(GrowthContext, 110)
def never_freed(context: GrowthContext) -> Claim | None:
    """memray saw the memory allocated and not freed, and a whole census found no holder."""
    probe, sites = context.probe, [site for site in context.sites if site.count > 1]
    if not probe.complete or not context.explains(sum(site.bytes for site in sites)):
        return None
    tied = filter(probe.is_tied_to, probe.holders)
    is_held = context.explains(sum(holder.gained_bytes for holder in tied))
    if is_held or context.is_in_one_call:  # that call may yet free it
        return None
    site = sites[0]
    is_whole_run = context.evidence.run.options.memray == "always"
    gain = max(probe.gained, probe.mapped)
    is_turnover = not is_whole_run and site.bytes > _MAX_KEPT_TO_GAIN * gain
    if site.collecting or is_turnover:
        return None
    symbols = [frame.symbol for frame in site.native if not frame.symbol.startswith("<")]
    names = list(map(plain_symbol, symbols[:_SYMBOLS_SHOWN]))
    period = "Since the start" if is_whole_run else f"In {duration(probe.seconds)}"
    through = f", through {' < '.join(names)}" if names else ""
    return Claim(
        "native-leak",
        "likely",
        f"Memory that native code allocates at {context.user_code.line(site.python)} is never "
        "freed, and no Python object was found that holds it.",
        [
            f"{period}, {counted(site.count, 'block')} of {size(site.bytes)} in all came from "
            f"{site.allocator}{through}, and stayed.",
            "No module, frame or cycle gained enough to account for them.",
        ],
        "Look for a missing free, close or destroy call that belongs with this line. If there is "
        "none, the library leaks: try another version, and report it upstream.",
        {"holder": None, "allocator": names},
    )


@rule(GrowthContext, 120)
def never_freed_past_memray(context: GrowthContext) -> Claim | None:
    """malloc handed the memory out, and memray saw none of it: it hooks calls between libraries,
    not those through a function pointer."""
    probe = context.probe
    unseen = probe.heap_gained - sum(site.bytes for site in probe.sites)
    if not probe.complete or context.is_in_one_call:
        return None
    if not probe.capture or not probe.direct_calls or not context.explains(unseen):
        return None
    return Claim(
        "native-leak",
        "likely",
        f"Memory from a direct call to the C allocator, as at {short(probe.direct_calls[0])}, is "
        "never freed.",
        [
            f"In {duration(probe.seconds)}, malloc handed out {size(unseen)} more than it got "
            "back, in calls that memray can't see, such as those through ctypes.",
            "No module, frame or cycle gained enough to account for it.",
        ],
        "Free each block, in a `finally` or a weakref.finalize; or allocate it with numpy.",
        {"holder": None},
        locations_of(probe.direct_calls),
    )


@rule(GrowthContext, 1000)
def unexplained_growth(context: GrowthContext) -> Claim | None:
    is_large = context.gain >= _MIN_UNEXPLAINED_GAIN and context.trend.seconds >= _MIN_UNEXPLAINED_S
    if not ran_out_of_memory(context.evidence) and (not is_large or _was_one_native_call(context)):
        return None
    evidence = ["The process could not be examined while it grew."]
    if context.probe.counted:
        evidence = [
            "No module, frame or cycle that the census reached gained enough to account for it."
        ]
        if context.explains(context.probe.holes_gained):
            evidence.append(
                f"In {duration(context.probe.seconds)} the process gained "
                f"{size(context.probe.gained)}, and the freed memory that malloc keeps rose by "
                f"{size(context.probe.holes_gained)}. That points to fragmentation."
            )
        if not context.probe.complete:
            evidence.append("The census did not reach every object.")
        if context.sites and context.sites[0].collecting:
            evidence.append(
                "It is allocated inside a comprehension, whose result may be what holds it."
            )
    return Claim(
        "unexplained-growth",
        "confirmed",
        "Memory grows steadily. The evidence does not show what holds it.",
        evidence,
        "Rerun with `--memray always` and open the capture with `memray flamegraph --leaks`. If "
        "that shows nothing, suspect fragmentation: try MALLOC_ARENA_MAX=2, or another allocator.",
    )


def _was_one_native_call(context: GrowthContext) -> bool:
    """A factorization or a fit takes memory for as long as it runs. It has returned by now."""
    if not context.evidence.end:
        return False
    trend = context.trend
    unanswered = overlap(context.evidence.timeline.native_calls, trend.start, trend.end)
    return context.is_in_one_call or unanswered >= _MIN_SHARE_IN_NATIVE_CALLS * trend.seconds
