"""rank-desync: the ranks did not all make the same collective calls."""

import math

from probes.analysis.ranks import HELD_UP, RankView, Role, words_of
from probes.analysis.wording import capital, dimensions, headline, listed
from probes.evidence.process import Error, Uncaught
from probes.evidence.ranks import Collective
from probes.registry.rule import Claim, rule
from probes.rules.cluster.context import JobContext, blame_ranks, named
from probes.rules.logs.ranks import SAME_CALLS

_MAX_CALLS_NAMED = 3
# The others, such as a gather of uneven pieces, may rightly differ in size from rank to rank.
_SAME_SIZE_EVERYWHERE = ("all_reduce", "broadcast", "reduce")
# Ranks that are one call apart may agree once or twice more by chance.
_CALLS_IN_STEP = 3

Call = tuple[RankView, Collective]
_Number = tuple[int, str]
_Calls = dict[_Number, dict[object, list[Call]]]


@rule(JobContext, 10)
def different_collectives(context: JobContext) -> Claim | None:
    """Two ranks' records disagree on what the collective of one number was."""
    calls: _Calls = {}
    for rank in context.job.ranks:
        latest = {(entry.sequence, entry.group): entry for entry in rank.record.collectives}
        for number, entry in latest.items():
            calls.setdefault(number, {}).setdefault(_signature(entry), []).append((rank, entry))
    disputed = [number for number, kinds in calls.items() if len(kinds) > 1]
    if context.job.with_role(Role.FAILED, Role.ELSEWHERE):
        disputed = [number for number in disputed if not _did_no_harm(number, calls)]
    if not disputed or not context.job.with_role(*HELD_UP):
        return None
    sequence, group = min(disputed)
    sides = sorted(calls[sequence, group].values(), key=len)
    # A rank that its library aborted has left no record, and may have been on either side.
    unrecorded = [rank for rank in context.job.with_role(Role.REFUSED) if not rank.position]
    ranks = _with_unrecorded(context, sides, unrecorded)
    order = sorted(range(len(sides)), key=lambda side: len(ranks[side]))
    told = [
        f"{named(ranks[side])} called {_described(context, sides[side][0][1])}"
        for side in order[:_MAX_CALLS_NAMED]
    ]
    odd = _minority([ranks[side] for side in order])
    claim = _claim(context, odd, f"as collective {sequence:,}, {listed(told)}")
    claim.confidence = "confirmed"
    claim.stacks += [sides[side][0][1].frames for side in order]
    claim.facts |= {"sequence": sequence, "group": group}
    return claim


def _did_no_harm(number: _Number, calls: _Calls) -> bool:
    """Whether all went on in step after calls that differed. Some may, such as a broadcast of the
    same bytes under two types."""
    sequence, group = number
    for later in range(sequence + 1, sequence + 1 + _CALLS_IN_STEP):
        sides = list(calls.get((later, group), {}).values())
        has_all = len(sides) == 1 and len(sides[0]) >= sum(map(len, calls[number].values()))
        if not has_all or any(entry.is_pending for _, entry in sides[0]):
            return False
    return True


def _signature(entry: Collective) -> object:
    if entry.operation not in _SAME_SIZE_EVERYWHERE:
        return entry.operation
    return entry.operation, tuple(map(math.prod, entry.shapes)), tuple(entry.dtypes)


def _with_unrecorded(
    context: JobContext, sides: list[list[Call]], unrecorded: list[RankView]
) -> list[list[RankView]]:
    """Returns the ranks of each side, with those that stand on its line."""
    ranks = [[rank for rank, _ in side] for side in sides]
    lines = [context.line(side[0][1].frames) for side in sides]
    for rank in unrecorded:
        if lines.count(line := context.line(rank.frames)) == 1:
            ranks[lines.index(line)].append(rank)
    return ranks


def _described(context: JobContext, entry: Collective) -> str:
    of = ""
    if entry.shapes and entry.dtypes:
        of = f" of {dimensions(entry.shapes[0]) or 1} {entry.dtypes[0].lower()}"
    return f"{entry.operation}{of}{context.at(entry.frames)}"


def _minority(sides: list[list[RankView]]) -> list[RankView]:
    """Returns all but the largest side, or none where no side is the largest."""
    *others, largest = sorted(sides, key=len)
    is_clear = bool(others) and len(others[-1]) < len(largest)
    return [rank for side in others for rank in side] if is_clear else []


def _claim(context: JobContext, odd: list[RankView], how: str) -> Claim:
    who = f"{capital(context.who(odd))} fell" if odd else "The ranks fell"
    claim = Claim("rank-desync", "likely", f"{who} out of step: {how}.", [], SAME_CALLS)
    claim.facts = blame_ranks(odd)
    if odd and (error := _caught(odd[0])):
        claim.evidence.append(
            f"Rank {odd[0].number} was handling what {context.line(error.frames)} had raised: "
            f"{headline(error)}"
        )
        claim.advice = f"Start from that exception. {claim.advice}"
        claim.stacks = [error.frames]
    return claim


def _caught(rank: RankView) -> Error | None:
    """Returns the exception in whose handler a rank made its last collective call."""
    if rank.record.handling:
        return rank.record.handling[0]
    if isinstance(rank.failure, Uncaught) and len(rank.failure.chain) > 1:
        first = rank.failure.chain[-1]
        alone = Uncaught(rank.failure.process, 0, 0, "", True, [first])
        return None if words_of(alone) else first
    return None


@rule(JobContext, 20)
def refused(context: JobContext) -> Claim | None:
    """A library saw two calls that did not match, and the ranks' lines show whose they were."""
    if not context.job.with_role(Role.REFUSED):
        return None
    claim = _by_line(context) or _claim(context, [], "their collective calls did not match")
    claim.stacks += context.stacks_of_waiters()
    return claim


def _by_line(context: JobContext) -> Claim | None:
    """Returns a claim if the ranks were held up on more than one line."""
    lines: dict[str, list[RankView]] = {}
    for rank in context.job.with_role(*HELD_UP):
        if rank.frames:
            lines.setdefault(context.line(rank.frames), []).append(rank)
    if len(lines) < 2:
        return None
    sides = sorted(lines.values(), key=len)
    told = [f"{named(side)} stood{context.at(side[0].frames)}" for side in sides[:_MAX_CALLS_NAMED]]
    claim = _claim(context, _minority(sides), listed(told))
    claim.stacks += [side[0].frames for side in sides]
    return claim


@rule(JobContext, 60)
def left_early(context: JobContext) -> Claim | None:
    """A rank came to its end, and the others made a further collective call."""
    job = context.job
    # One that has come as far as the others may have caught the error that they raised.
    left = [rank for rank in job.with_role(Role.LEFT) if job.is_behind(rank) or not rank.position]
    if not left or not job.is_held_up:
        return None
    last = left[0].position
    after = f" after collective {last.sequence:,}{context.at(last.frames)}" if last else ""
    subject = "they" if len(left) > 1 else "it"
    claim = _claim(context, left, f"{subject} finished{after}, and the others had more to come")
    claim.confidence = "likely" if last else "possible"
    claim.stacks += [*context.stacks_of_waiters(), last.frames if last else []]
    return claim


@rule(JobContext, 80)
def different_lines(context: JobContext) -> Claim | None:
    """With no record of the collectives, a stalled network could leave ranks on two lines too."""
    job = context.job
    waiting = job.with_role(Role.WAITING, Role.TIMED_OUT)
    if len(waiting) < job.world or not job.is_held_up or any(rank.position for rank in waiting):
        return None
    if claim := _by_line(context):
        claim.confidence = "possible"
    return claim
