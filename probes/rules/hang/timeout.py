"""A job that was still going at --timeout."""

import re

from probes.analysis.threads import ClassifiedThread, ThreadState
from probes.analysis.waits import library_frame, routine
from probes.analysis.wording import capital, dimensions, native_name
from probes.evidence.process import NativeFrame
from probes.registry.rule import Claim, rule
from probes.rules.hang.context import TimeoutContext
from probes.support.libraries import is_system
from probes.support.units import duration

# Long calls that run inside the interpreter's own library, and how deep they show in a stack.
_LONG_BUILTINS = re.compile(r"^_?sre_|list_?sort|^long_pow|^k_mul|^x_mul|^x_divrem|gc_collect")
_BUILTIN_DEPTH = 8


@rule(TimeoutContext, 100)
def long_native_call(context: TimeoutContext) -> Claim | None:
    """A Python thread stood on one line all along, while it or its pool computed."""
    for thread in sorted(context.threads, key=lambda thread: not _is_needed(context, thread)):
        has_stood = thread.frames and not thread.activity.moved
        if has_stood and (frame := _computing_in(context, thread)):
            return _explain(context, thread, routine(thread) or native_name(frame))
    return None


def _is_needed(context: TimeoutContext, thread: ClassifiedThread) -> bool:
    """Whether the job waits for a thread. A wait with a timeout is not followed to what ends it,
    so any counts but a plain sleep."""
    if thread.is_awaited or context.registry.has_role(thread.frames, "pool-thread"):
        return True
    main = next((other for other in context.in_process(thread.pid) if other.is_main), thread)
    if main.activity.joins:
        return main.activity.joins == thread.tid
    return main.state is ThreadState.TIMER and main.call_kind != "sleep"


def _computing_in(context: TimeoutContext, thread: ClassifiedThread) -> NativeFrame | None:
    if thread.state in (ThreadState.DEVICE, ThreadState.PEERS):
        return None  # the threads that serve it spin, whether or not the work advances
    if thread.state is not ThreadState.WORKING:
        pool = [other for other in context.in_process(thread.pid) if not other.frames]
        is_served = any(other.state is ThreadState.WORKING for other in pool)
        return library_frame(thread) if is_served else None
    frames = [frame for frame in thread.activity.stack.native if not is_system(frame.library)]
    for frame in frames[:_BUILTIN_DEPTH]:
        if _LONG_BUILTINS.search(frame.symbol):
            return frame
    registers = thread.activity.registers
    return library_frame(thread) if registers and not registers.interpreted else None


def _explain(context: TimeoutContext, thread: ClassifiedThread, name: str) -> Claim:
    registers, matrix = thread.activity.registers, thread.activity.matrix
    evidence = [f"{capital(context.name(thread))} stood{context.at(thread)} for the whole check."]
    if registers:
        states = max(registers.values, registers.vector_states)
        evidence.append(
            f"In {registers.samples} samples its registers took {states} different states."
        )
    shape = f" on a {dimensions(matrix.shape)} matrix" if matrix else ""
    return Claim(
        "long-native-call",
        "confirmed" if registers and _is_needed(context, thread) else "likely",
        f"After {_timeout(context)} the job was still computing in {name}{shape}: slow, not stuck.",
        evidence,
        "Raise --timeout, or shrink the input. If it is far slower than it should be, check for "
        "more threads than cores, and for NaNs or denormals in the data.",
        {"routine": name, "shape": matrix and matrix.shape},
        stacks=[other.frames for other in (thread, *context.waiters)],
    )


@rule(TimeoutContext, 1000)
def still_running(context: TimeoutContext) -> Claim:
    return Claim(
        "still-running",
        "confirmed",
        f"The job was still running after {_timeout(context)}. Nothing shows that it was stuck.",
        context.signs_of_life(),
        "Raise --timeout if it only needs longer.",
        stacks=[thread.frames for thread in (*context.active, *context.waiters)],
    )


def _timeout(context: TimeoutContext) -> str:
    return duration(context.evidence.run.options.timeout or 0)
