"""What the agent sets up when an interpreter starts."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import faulthandler
import os
import sys
import time
from _thread import get_ident  # bound now, before gevent can replace it

from . import channel, frames, futures, uncaught

# Enough to get from multiprocessing's depths to the job's own line.
_FRAMES = 30
_MOST_THREADS = 32

_last_fork: dict[str, object] = {}


def _hand_over_faulthandler() -> None:
    """Give the preloaded library faulthandler's dumper, to call once a crash is certain.

    `faulthandler.enable` would dump on faults that the job handles, and would make the job's own
    use of the module behave differently. The library takes the registration before the kernel
    sees it, so no signal is really claimed.
    """
    os.putenv("REPRO_ADOPT_DUMPER", "1")
    try:
        faulthandler.register(_signal.SIGRTMAX - 2, file=2, all_threads=True)
    finally:
        os.unsetenv("REPRO_ADOPT_DUMPER")


def _say_hello(fork: dict[str, object] | None = None) -> None:
    hello: dict[str, object] = {
        "python": sys.version.split()[0],
        "executable": sys.executable or "",
        "modules": id(sys.modules),
        "parent": os.getppid(),
        "fork": fork,
    }
    channel.send("hello", hello)


def _other_threads() -> list[dict[str, object]]:
    known = getattr(sys.modules.get("threading"), "_active", {})
    stacks = sys._current_frames()
    del stacks[get_ident()]  # this very frame: a cycle would keep the job's frames alive
    return [
        {
            "tid": getattr(known.get(ident), "_native_id", None) or 0,
            "name": str(getattr(known.get(ident), "_name", "")),
            "python": frames.of_stack(frame, _FRAMES),
        }
        for ident, frame in list(stacks.items())[:_MOST_THREADS]
    ]


def _before_fork() -> None:
    """Note where each thread stands. The others won't exist in the child, but their locks will."""
    own = frames.of_stack(sys._getframe(), _FRAMES)
    _last_fork.update(time=time.monotonic(), frames=own, others=_other_threads())


def _in_forked_child() -> None:
    futures.unread.clear()
    _say_hello(_last_fork)


def _at_exit() -> None:
    """Daemon threads are about to lose their Python stacks, and may crash after that."""
    uncaught.report_missed()
    has_numpy = "numpy" in sys.modules
    # The supervisor reads which BLAS serves numpy from our memory, so that must still exist.
    channel.send("exiting", {"numpy": has_numpy, "threads": _other_threads()}, wait=has_numpy)


def _serve(kind: str, patience: float) -> None:
    """Carry out a request of the supervisor's."""
    import gc

    # Our own allocations must not set off a collection, which would hide a leak of cycles.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        from . import examination

        examination.serve(kind, patience, was_enabled)
    except Exception:  # an error here would surface in whatever line the job was running
        return
    finally:
        if was_enabled:
            gc.enable()


def start() -> None:
    channel.keep_spare_descriptor()
    uncaught.install()
    futures.install()
    atexit.register(_at_exit)
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
    # A process ignores SIGURG by default, so one that arrives just after an exec does no harm.
    if _signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL:
        _signal.signal(_signal.SIGURG, lambda *_: _serve("request", patience=2.0))
    _hand_over_faulthandler()
    _say_hello()
    if "REPRO_TRACE_ALWAYS" in os.environ:
        _serve("trace", patience=60.0)  # memray may have to be downloaded first
