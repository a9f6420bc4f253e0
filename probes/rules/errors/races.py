"""data-race: another thread changed an object while the failing one was using it."""

from typing import get_args

from probes.analysis.exceptions import is_failure, root
from probes.analysis.wording import headline, listed, short
from probes.evidence.inspection import Access, Inspection
from probes.evidence.process import Error, Frame
from probes.evidence.report import Confidence
from probes.registry.rule import Claim, rule
from probes.rules.errors.context import ExceptionContext

_ITEM_WRITES = ("adds-items", "removes-items")
# What these assign is an object's first value, before any other thread has it.
_INITIALISERS = ("<module>", "__init__")
_ACTIONS = {
    "deletes": "takes {} away",
    "sets-none": "sets {} to None",
    "assigns": "sets {}",
    "removes-items": "removes items from {}",
    "adds-items": "adds items to {}",
    "uses": "uses {}",
}

_Race = tuple[Access, Confidence]


@rule(ExceptionContext, 250)
def data_race(context: ExceptionContext) -> Claim | None:
    """Sharing an object proves nothing: the other thread must do what the exception tells of.

    That thread may have moved on before it was seen, and yet show to a third that failed alike.
    """
    claims = []
    for error, seen in context.inspected:
        for witness in (seen, *_seen_by_others(context, error)):
            if race := _race(context, error, witness):
                claims.append(_explain(context, error, witness, *race))
    return min(claims, key=lambda claim: get_args(Confidence).index(claim.confidence), default=None)


def _siblings(context: ExceptionContext) -> list[tuple[str, Error]]:
    """Returns the other threads of the process that failed, each with its exception."""
    uncaught, found = context.uncaught, []
    for other in filter(is_failure, context.evidence.uncaught):
        if other.process.pid == uncaught.process.pid and other.tid != uncaught.tid:
            found.append((other.thread or "MainThread", root(other.chain)))
    return found


def _seen_by_others(context: ExceptionContext, error: Error) -> list[Inspection]:
    """Returns the inspections of other threads that failed with this message on this line."""
    seen = []
    for _, other in _siblings(context):
        is_alike = other.message == error.message and other.frames[:1] == error.frames[:1]
        if is_alike and other.inspection:
            seen.append(other.inspection)
    return seen


def _race(context: ExceptionContext, error: Error, seen: Inspection) -> _Race | None:
    others = [access for access in seen.accesses if access.thread]
    if seen.missing_attribute:
        return _took_attribute(others, seen.missing_attribute.is_back)
    others = [access for access in others if access.has_run is not False]
    if context.message(error, "changed-in-iteration"):
        return _changed_size(seen)
    if context.message(error, "used-none"):
        return _set_to_none(others)
    if context.message(error, "concurrent-use"):
        return _only_shared(others, "likely")
    if "LookupError" in error.bases and not context.is_users_own(error):
        return _removed_item(others, error)
    return None


def _only_shared(accesses: list[Access], confidence: Confidence) -> _Race | None:
    """Returns another thread's mere use, which is enough for an exception that a lone thread
    hardly ever causes."""
    return next(((access, confidence) for access in accesses if access.kind == "uses"), None)


def _took_attribute(others: list[Access], is_back: bool) -> _Race | None:
    for access in others:
        if access.kind == "deletes" and access.has_run is not False:
            if is_back or access.is_set_aside:
                return access, "confirmed"
            return access, "likely" if access.has_run else "possible"
    for access in others:
        if access.kind in ("assigns", "sets-none"):  # it has yet to set it, or has just done so
            return access, "confirmed" if is_back and access.has_run is not False else "likely"
    return _only_shared(others, "possible") if is_back else None


def _changed_size(seen: Inspection) -> _Race | None:
    own = [access for access in seen.accesses if not access.thread]
    if any(map(_can_resize, own)):  # the loop does it itself
        return None
    others = [access for access in seen.accesses if access.thread and access.has_run is not False]
    resizing = list(filter(_can_resize, others))
    if any(access.kind == "uses" for access in own):  # or a function that it calls may
        return (resizing[0], "possible") if resizing and resizing[0].has_run else None
    for access in resizing:
        if access.has_run:
            return access, "confirmed" if access.kind in _ITEM_WRITES else "likely"
    return (resizing[0], "possible") if resizing else _only_shared(others, "possible")


def _can_resize(access: Access) -> bool:
    """A list may change under a loop, and setting a known attribute adds nothing to a dict."""
    if access.kind in _ITEM_WRITES:
        return access.type != "list"
    return access.kind == "deletes" or (access.kind == "assigns" and not access.attribute)


def _set_to_none(others: list[Access]) -> _Race | None:
    for access in others:
        if access.kind == "sets-none" and access.lines[0].function not in _INITIALISERS:
            return access, "likely" if access.has_run else "possible"
    return None


def _removed_item(others: list[Access], error: Error) -> _Race | None:
    """A key that the failing line spells out may be misspelt, unless the other line has it too."""
    key = error.message.strip("'")
    is_spelt_out = error.type == "KeyError" and error.frames and key in error.frames[0].source
    for access in others:
        if access.kind == "removes-items" and (not is_spelt_out or key in access.lines[0].source):
            return access, "likely" if access.has_run else "possible"
    return None


def _explain(
    context: ExceptionContext,
    error: Error,
    seen: Inspection,
    access: Access,
    confidence: Confidence,
) -> Claim:
    subject = "`" + ".".join(filter(None, [access.object, access.attribute])) + "`"
    if access.object and access.kind in ("deletes", "assigns", "sets-none"):
        attribute = f"`{access.attribute}`" if access.attribute else "attributes"
        subject = f"the {access.type} object's {attribute}"
    action = _ACTIONS[access.kind]
    stack = [Frame(line.file, line.line, line.function, line.source) for line in access.lines]
    call = _outermost_call(context, stack)
    evidence = [
        f"The thread that was using it failed with {headline(error)}",
        f"Thread {access.thread} {action.format('it')} in `{stack[0].function}`, at "
        f"{short(stack[0])}.",
    ]
    if access.is_set_aside:
        evidence.append("That call was holding the attribute in a variable, to put it back later.")
    if seen.missing_attribute and seen.missing_attribute.is_back:
        evidence.append("A moment after the exception, the object had the attribute.")
    return Claim(
        "data-race",
        confidence,
        f"`{call}` {action.format(subject)} while another thread is using it.",
        evidence + failed_in_same_object(context),
        f"Hold one lock around both uses, or have `{call}` run only while the other threads are "
        "paused or done, or give each thread a copy of its own.",
        {"object": access.type, "attribute": access.attribute, "thread": access.thread, "by": call},
        context.user_code.ranked(stack)[:1],
        [error.frames, stack],
    )


def _outermost_call(context: ExceptionContext, stack: list[Frame]) -> str:
    """Returns the job's function that does the writing, or the library's that the job called."""
    called = stack[0]
    for frame in stack:
        if context.user_code.owns(frame):
            return called.function if called.function == "<module>" else f"{called.function}()"
        called = frame
    return f"{stack[0].function}()"


def failed_in_same_object(context: ExceptionContext) -> list[str]:
    """Returns a sentence if other threads failed inside the very object in which this one did."""
    seen = context.error.inspection
    if not seen or not seen.receiver:
        return []
    threads = []
    for thread, error in _siblings(context):
        if error.inspection and error.inspection.receiver == seen.receiver:
            threads.append(thread)
    if not threads:
        return []
    who = f"Threads {listed(threads)}" if len(threads) > 1 else f"Thread {threads[0]}"
    return [f"{who} also failed inside this same {seen.receiver.type} object."]
