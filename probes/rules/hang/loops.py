"""busy-loop: a thread goes round a Python loop, and none of its exits can be reached."""

from typing import NamedTuple, get_args

from probes.analysis.threads import ClassifiedThread
from probes.analysis.wording import capital, listed, short
from probes.evidence.loops import Loop, LoopExit, Reason
from probes.evidence.process import Frame
from probes.registry.rule import Claim, rule
from probes.rules.hang.context import HangContext, wait
from probes.support.units import duration

# A loop with several exits is explained by the one that says most.
_REASONS = get_args(Reason)


class _Explanation(NamedTuple):
    because: str
    advice: str


@rule(HangContext, 15)
def busy_loop(context: HangContext) -> Claim | None:
    """The job hangs only if every thread of its work that computes is in such a loop."""
    loops = {loop.tid: loop for snapshot in context.check.processes for loop in snapshot.loops}
    looping = [thread for thread in context.work if thread.tid in loops]
    if not looping or not context.all_wait_for(looping):
        return None
    if any(_may_be_interrupted(context, thread) for thread in looping):
        return None
    looping.sort(key=lambda thread: (not thread.is_awaited, context.distance_from_blame(thread)))
    return _claim(context, looping, loops[looping[0].tid])


def _may_be_interrupted(context: HangContext, thread: ClassifiedThread) -> bool:
    """Whether an alarm or a watchdog may be there to put a time limit on the loop."""
    beside = [other.activity for other in context.in_process(thread.pid) if other is not thread]
    has_watchdog = any(other.interrupts and other.loop != "endless" for other in beside)
    return has_watchdog or (thread.is_main and thread.snapshot.alarm)


def _claim(context: HangContext, looping: list[ClassifiedThread], loop: Loop) -> Claim:
    thread, *alike = looping
    first, *other_exits = sorted(loop.exits, key=lambda exit: _REASONS.index(exit.reason))
    evidence = [f"Another exit is shut too: {_sentence(exit)}." for exit in other_exits]
    evidence.append(_basis(loop))
    if not thread.is_awaited:
        evidence.append("Nothing shows that the rest of the job waits for this thread.")
    if alike:
        evidence.append(f"Also in a loop that can't end: {listed(map(context.name, alike))}.")
    facts: dict[str, object] = {
        "condition": first.condition,
        "reason": first.reason,
        "variables": first.names,
        "waits": [wait(context.name(thread), "nobody", "the end of a loop")],
    }
    if first.candidates:
        facts["candidates"] = first.candidates
    stacks = [_stack_from_loop(context.trail(thread), loop)]
    if thread.activity.sample_index is not None:
        stacks.append(thread.frames)  # by which the context finds the sample to name
    return Claim(
        "busy-loop",
        "confirmed" if loop.deduced and not loop.shared and thread.is_awaited else "likely",
        f"{capital(context.name(thread))} can't leave the loop at {short(loop.location)}: "
        f"{_sentence(first)}.",
        evidence,
        _explain(first).advice,
        facts,
        related=[first.location, *first.related],
        stacks=stacks,
    )


def _stack_from_loop(frames: list[Frame], loop: Loop) -> list[Frame]:
    """Returns the stack as it is at the loop's first line, wherever the thread happened to be."""
    head = loop.location
    for depth, frame in enumerate(frames):
        if (frame.file, frame.function) == (head.file, head.function):
            return [Frame(head.file, head.line, head.function, head.source), *frames[depth + 1 :]]
    return frames


def _sentence(exit: LoopExit) -> str:
    outcome = "always" if exit.outcome else "never"
    return f"`{exit.condition}` is {outcome} true, because {_explain(exit).because}"


def _explain(exit: LoopExit) -> _Explanation:
    names = listed(f"`{name}`" for name in exit.names) if exit.names else "what it reads"
    match exit.reason:
        case "nan":
            return _Explanation(
                f"of a NaN in {names}",
                "A NaN is never less than, greater than or equal to anything. Find where the first "
                "one is made, stop when the value is not finite, and limit the iterations.",
            )
        case "exhausted":
            return _Explanation(
                f"none of the {exit.candidates:,} values that `{exit.draw}` can give changes that",
                "Check that a free candidate is left before drawing, and skip the case where none "
                "is. Or draw from the free candidates themselves.",
            )
        case "counter":
            return _Explanation(
                f"the counter {names} is past its bound and moves away from it",
                "Check the counter's start and its step, and compare with < or > in place of == "
                "or !=, which a step or a rounding error can jump over.",
            )
        case "fixed-point" if exit.skipped:
            return _Explanation(
                f"a `continue` skips the change to {names} every time",
                f"Change {names} before the `continue`, or use a `for` loop.",
            )
        case "fixed-point":
            return _Explanation(
                f"an iteration no longer changes {names}",
                "Make each iteration move on, and stop when one changes nothing. An integer "
                "midpoint can equal its bound, and a float can be too coarse for a step or a "
                "tolerance.",
            )
        case "cycle":
            return _Explanation(
                f"the same few values of {names} come round again and again",
                "Damp the update or take smaller steps, and limit the iterations.",
            )
    return _Explanation(
        f"nothing changes {names}",
        f"Update {names} in the loop. If a thread was meant to, see why it is not running.",
    )


def _basis(loop: Loop) -> str:
    stayed = (
        f"In {loop.samples} samples over {duration(loop.seconds)}, the thread never left the loop."
    )
    if loop.deduced:
        return f"{stayed} From the values that it has, its source leads to no exit."
    return f"{stayed} It went round, and what its exits depend on came out the same each time."
