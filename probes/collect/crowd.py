"""Where a process's Python threads stand, without stopping it. This runs in a helper process."""

from collections.abc import Iterator

from probes.collect import stacks
from probes.evidence.process import Thread

_MOST_THREADS = 8


def python_threads(pid: int) -> Iterator[tuple[list[Thread], Thread | None, int]]:
    """The first few threads; and one of the largest group that began and stand alike, with its size."""
    seen = stacks.snapshot(pid, native=False)
    stacks.name_threads(seen.threads, seen.interpreter(pid))
    groups: dict[object, list[Thread]] = {}
    for thread in seen.threads:
        key = tuple(frame.place for frame in thread.origin or thread.python)
        groups.setdefault(key, []).append(thread)
    crowd = max(groups.values(), key=len, default=[])
    yield seen.threads[:_MOST_THREADS], crowd[0] if len(crowd) > 1 else None, len(crowd)
