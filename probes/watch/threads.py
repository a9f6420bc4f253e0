"""Start a thread of the supervisor's without ever waiting for good."""

import functools
import threading
from collections.abc import Callable

# Far longer than a loaded machine takes to schedule a new thread.
_START_TIMEOUT_S = 5.0


def start(name: str, work: Callable[[], None]) -> threading.Thread:
    """Returns a daemon thread that runs `work`. Raises RuntimeError if it does not start."""
    thread = threading.Thread(target=work, name=name, daemon=True)
    # Thread.start waits for this event, which a thread that is out of memory dies before it sets.
    started = thread._started  # type: ignore[attr-defined]
    started.wait = functools.partial(started.wait, _START_TIMEOUT_S)
    thread.start()
    if not started.is_set():
        raise RuntimeError("a new thread died as it started")
    return thread
