"""rank-desync: ranks on this machine wait in collectives, and none is still on its way to one."""

from probes.analysis.threads import ClassifiedThread
from probes.analysis.wording import listed
from probes.evidence.report import Confidence
from probes.registry.rule import Claim, rule
from probes.rules.hang.context import HangContext, wait
from probes.support.units import counted

_MAX_RANKS_NAMED = 4


@rule(HangContext, 60)
def rank_desync(context: HangContext) -> Claim | None:
    waiting = [thread for thread in context.waiters if thread.collective]
    if not waiting or not context.is_held_up:
        return None
    inside = {thread.pid for thread in waiting}
    launchers = {thread.snapshot.process.parent for thread in waiting}
    for thread in context.threads:
        is_sibling = thread.snapshot.process.parent in launchers and thread.pid not in inside
        if is_sibling and not context.is_stuck(thread.pid):
            return None
    mains = [thread for thread in context.waiters if thread.is_main and thread.pid not in inside]
    # A rank's workers inherit its number.
    numbers = {main.pid: main.snapshot.rank for main in (*waiting, *mains)}
    ranks = list(waiting)
    for main in mains:
        is_worker = main.snapshot.rank == numbers.get(main.snapshot.process.parent)
        if main.snapshot.rank is not None and not is_worker:
            ranks.append(main)
    ranks.sort(key=lambda thread: (thread.snapshot.rank or 0, thread.pid))
    return _explain(context, ranks)


def _explain(context: HangContext, ranks: list[ClassifiedThread]) -> Claim:
    groups: dict[tuple[str | None, str], list[str]] = {}
    facts = []
    for thread in ranks:
        rank = thread.snapshot.rank
        name = context.name(thread) if rank is None else f"rank {rank}"
        groups.setdefault((thread.collective, context.line(thread)), []).append(name)
        facts.append({"rank": rank, "pid": thread.pid, "collective": thread.collective})

    positions, waits, members = [], [], [listed(names) for names in groups.values()]
    for index, ((operation, line), names) in enumerate(groups.items()):
        who = members[index] if len(names) <= _MAX_RANKS_NAMED else counted(len(names), "rank")
        verb = "is" if len(names) == 1 else "are"
        positions.append(f"{who} {verb} in {operation or 'no collective,'} at {line}")
        next_group = members[(index + 1) % len(members)]
        waits.append(wait(members[index], next_group, operation or "something else"))
    summary = f"The ranks are out of step: {listed(positions)}."
    if len(groups) == 1:
        summary = f"The ranks wait for one another: {positions[0]}, and it does not complete."
    # A rank that is stuck on something else may have been on its way to the right collective.
    is_shown = all(thread.collective or thread.is_in("shutdown") for thread in ranks)
    confidence: Confidence = "confirmed" if is_shown else "likely"
    return Claim(
        "rank-desync",
        confidence if len(groups) > 1 else "possible",
        summary,
        ["A collective ends only when every rank has entered the same one."],
        "Make every rank call the same collectives in the same order: give each the same number of "
        "batches (DistributedSampler, or the model's join()), and put none behind a test of "
        "rank or loss.",
        {"ranks": facts, "waits": waits},
        stacks=[thread.frames for thread in ranks],
    )
