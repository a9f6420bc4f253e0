"""lock-cycle: the threads that could release one another all wait."""

from probes.analysis.threads import ClassifiedThread, ThreadState
from probes.analysis.waits import awaited, known_wait
from probes.analysis.wording import capital, listed, short
from probes.evidence.hang import Lock
from probes.evidence.report import Confidence
from probes.registry.rule import Claim, rule
from probes.rules.hang.context import MAX_THREADS_LISTED, HangContext, wait


@rule(HangContext, 10)
def lock_cycle(context: HangContext) -> Claim | None:
    """Follow each blocked thread to the one that it waits for, until the path meets itself."""
    if not context.is_held_up:
        return None
    blocked = [thread for thread in context.waiters if thread.state is ThreadState.BLOCKED]
    for start in blocked:
        cycle = _cycle_from(start, blocked)
        if cycle == [start] and _may_be_another_threads(context, start, start):
            continue
        if cycle and (context.is_at_a_standstill or not any(map(_may_be_released, cycle))):
            cycle.sort(key=lambda thread: [(frame.file, frame.line) for frame in thread.frames])
            return _explain_cycle(context, cycle)
    return None


def _cycle_from(start: ClassifiedThread, blocked: list[ClassifiedThread]) -> list[ClassifiedThread]:
    path = [start]
    while holder := _holder(path[-1], blocked):
        if holder in path:
            return path[path.index(holder) :]
        path.append(holder)
    return []


def _may_be_released(thread: ClassifiedThread) -> bool:
    """A lock that no `with` block took may be meant for another thread to release."""
    is_scoped = all(lock.scoped for lock in thread.activity.holds)
    return not is_scoped or bool(thread.snapshot.locked_files)


def _held_lock(holder: ClassifiedThread, wanted: Lock) -> Lock | None:
    return next((lock for lock in holder.activity.holds if lock.identity == wanted.identity), None)


def _holder(waiter: ClassifiedThread, others: list[ClassifiedThread]) -> ClassifiedThread | None:
    """Returns the thread that has the lock which `waiter` wants, or whose end it waits for."""
    wanted, call = waiter.activity.wants, waiter.activity.call
    if wanted:
        return next((other for other in others if _held_lock(other, wanted)), None)
    ends = [waiter.activity.joins, call.child if call else 0]
    for lock in waiter.snapshot.file_locks:
        if call and lock.path == call.file:
            ends.append(lock.holder_pid)  # which is the id of its main thread too
    return next((other for other in others if other.tid in ends), None)


def _may_be_another_threads(
    context: HangContext, waiter: ClassifiedThread, holder: ClassifiedThread
) -> bool:
    """The kernel tells which process has a lock on a file, and not which of its threads took it."""
    beside = [other for other in context.waiters if other.pid == holder.pid and other is not holder]
    return bool(waiter.activity.wants_file) and any(map(context.runs_own_code, beside))


def _explain_cycle(context: HangContext, cycle: list[ClassifiedThread]) -> Claim:
    evidence, waits, locks, taken_at = [], [], [], []
    confidence: Confidence = "confirmed"
    for waiter in cycle:
        holder, wanted = _holder(waiter, cycle), waiter.activity.wants
        assert holder
        if _may_be_another_threads(context, waiter, holder):
            confidence = "likely"
        sentence = context.describe(waiter)
        if wanted and (held := _held_lock(holder, wanted)):
            locks.append(wanted.name)
            taken_at.append(held.location)
            owner = "it" if holder is waiter else context.name(holder)
            sentence += f", which {owner} took at {short(held.location)}"
        evidence.append(f"{sentence}.")
        waits.append(wait(context.name(waiter), context.name(holder), awaited(waiter)))
    names = capital(listed(map(context.name, cycle)))
    if len(cycle) == 1:
        summary = f"{names} waits for a lock that it already holds."
        advice = "Use an RLock, or let go of the lock before the call that takes it again."
    else:
        other = "the other" if len(cycle) == 2 else "the next"
        summary = f"{names} are deadlocked: each waits for {other}."
        advice = "Take the locks in one order everywhere, and hold none while waiting for a worker."
    facts = {"locks": locks, "waits": waits}
    stacks = [thread.frames for thread in cycle]
    return Claim("lock-cycle", confidence, summary, evidence, advice, facts, taken_at, stacks)


@rule(HangContext, 80)
def starved_pool(context: HangContext) -> Claim | None:
    """Every thread that could run a future is itself waiting for one."""
    if len(context.check.processes) > 1 or not context.is_at_a_standstill:
        return None  # the futures may be another process's to finish
    has_role = context.registry.has_role
    pool = [thread for thread in context.waiters if has_role(thread.frames, "pool-thread")]
    if not pool or not all(map(_waits_for_a_future, pool)):
        return None
    shown = pool[:MAX_THREADS_LISTED]
    waits = [
        wait(context.name(thread), "a free thread of the pool", "a future") for thread in shown
    ]
    return Claim(
        "lock-cycle",
        "likely",
        "Every thread of the pool waits for a future, and no thread is left to run one.",
        [f"{context.describe(thread)}." for thread in shown],
        "A task must not wait for another in the same pool. Give the inner tasks a pool of their "
        "own, or submit them all from outside.",
        {"locks": [], "threads": len(pool), "waits": waits},
        stacks=[thread.frames for thread in (*pool, *context.waiters)],
    )


def _waits_for_a_future(thread: ClassifiedThread) -> bool:
    function = known_wait(thread)
    return function is not None and function.role == "future"
