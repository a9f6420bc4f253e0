"""Keeping those who change a model apart from those who save it."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Literal

Side = Literal["train", "save"]


class Gate:
    """Admits any number of threads of one side, in order of arrival.

    A save waits for the batches in progress and holds back later ones. Because of the order,
    a thread that saves in a tight loop can't starve the workers, nor they it.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._line: dict[int, Side] = {}  # Threads inside, then threads waiting.

    @contextlib.contextmanager
    def enter(self, side: Side) -> Iterator[None]:
        me = threading.get_ident()
        # A signal handler may save while its thread is already saving. It shares that place.
        nested = me in self._line
        try:
            with self._changed:
                self._line.setdefault(me, side)
                self._changed.wait_for(lambda: self._admits(me))
            yield
        finally:
            if not nested:
                with self._changed:
                    self._line.pop(me, None)
                    self._changed.notify_all()

    def _admits(self, thread: int) -> bool:
        ahead = list(self._line.values())[: list(self._line).index(thread)]
        return all(side == self._line[thread] for side in ahead)
