"""thread-leak: the job keeps starting threads that never end."""

from probes.analysis.growth import outlook
from probes.registry.rule import Claim, rule
from probes.rules.growth.context import ThreadGrowthContext
from probes.support.units import counted, duration

# A smaller group among the new threads is not what makes them pile up.
_MIN_SHARE_OF_RISE = 0.3


@rule(ThreadGrowthContext, 1000)
def thread_leak(context: ThreadGrowthContext) -> Claim:
    trend, memory, line = context.trend, context.memory, context.user_code.line
    evidence = [
        f"The job's threads rose steadily from {trend.first:,.0f} to {trend.last:,.0f} in "
        f"{duration(trend.seconds)}."
    ]
    typical = context.probe.most_common_thread
    if context.probe.most_common_count < _MIN_SHARE_OF_RISE * context.risen_when_examined:
        typical = None
    if typical:
        count = counted(context.probe.most_common_count, "thread")
        started = f" were started at {line(typical.origin)} and" if typical.origin else ""
        at = line(typical.python) if typical.python else "the same place in native code"
        evidence.append(f"{count}{started} stand at {at}.")
    if memory:
        evidence.append(f"Memory grows with them: {outlook(memory, context.evidence)}.")
    return Claim(
        "thread-leak",
        "confirmed",
        "Threads pile up: the job keeps starting them, and they never end.",
        evidence,
        "Create the thread or pool once and reuse it, or shut it down and join it after each use.",
        {
            "threads": int(trend.last),
            "threads_per_second": round(trend.rate, 2),
            "rate": round(memory.rate) if memory else 0,
        },
        stacks=[typical.origin, typical.python] if typical else [],
    )
