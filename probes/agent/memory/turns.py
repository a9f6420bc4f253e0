"""Import only at moments when the job is not iterating over Python's tables of modules.

It is for what can't be loaded apart, such as memray, whose compiled part enters itself there.
"""

from __future__ import annotations

import _imp
import gc
import sys
import time
from _thread import get_ident
from contextlib import contextmanager

from .. import frames, native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_POLL_S = 0.002
# A fork waits for the import lock, so it must not be held for as long as the job likes.
_MAX_WAIT_WITH_LOCK_S = 2.0


class _Table:
    """A dictionary to which an import adds. An iterator shows in its count of references."""

    def __init__(self, entries: Any) -> None:
        self.entries = entries
        self._usual = self._references()

    def _references(self) -> int:
        return sys.getrefcount(self.entries)

    def is_iterated(self) -> bool:
        kinds = map(type, gc.get_referrers(self.entries))
        names = (type.__repr__(kind) for kind in kinds)
        return any(name.startswith("<class 'dict_") and "iterator" in name for name in names)

    def await_turn(self) -> None:
        """Return once no loop over it is in progress, or once the job itself needs to import."""
        deadline = time.monotonic() + _MAX_WAIT_WITH_LOCK_S
        while self._references() > self._usual and self.is_iterated():
            held = self._references()
            while self._references() >= held:
                if _job_imports() or (_imp.lock_held() and time.monotonic() > deadline):
                    return
                time.sleep(_POLL_S)
        self._usual = self._references()


def _job_imports() -> bool:
    """If so, it may be waiting for a module that we have begun."""
    return any(
        ident != get_ident() and frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        for ident, frame in frames.of_threads().items()
    )


@contextmanager
def between_loops() -> Iterator[None]:
    """The job runs whenever an import reads a file, so this looks again after each call."""
    if not native.is_agent_thread():  # a job's thread comes here only as it starts
        yield
        return
    tables = [_Table(sys.modules), _Table(sys.path_importer_cache)]
    if any(table.is_iterated() for table in tables):
        raise RuntimeError("the job was iterating over sys.modules, which loading it would change")

    def await_turn(_frame: object, _event: str, function: object) -> None:
        for table in tables:
            is_its_method = type(function) is type(len) and function.__self__ is table.entries  # type: ignore[attr-defined]
            if not is_its_method:
                table.await_turn()

    sys.setprofile(await_turn)
    try:
        yield
    finally:
        sys.setprofile(None)
