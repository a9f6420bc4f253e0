"""Hooks into a training run."""

from collections.abc import Iterable
from typing import Any

_EVENTS = ("on_train_begin", "on_epoch_begin", "on_batch_end", "on_epoch_end", "on_train_end")


class Callback:
    """Override what you need. Any object with one of these methods will do.

    Each may call `model.save()`. An exception stops training and reaches the caller.
    """

    def on_train_begin(self, model: Any) -> None:
        """Before the first batch, also of a resumed run."""

    def on_epoch_begin(self, model: Any) -> None:
        """Before each pass over the corpus."""

    def on_batch_end(self, model: Any) -> None:
        """After each batch, in the worker thread that trained it. Calls may overlap."""

    def on_epoch_end(self, model: Any) -> None:
        """After each pass, while no worker runs."""

    def on_train_end(self, model: Any) -> None:
        """After the last pass."""


def checked(callbacks: Iterable[object]) -> tuple[object, ...]:
    if not isinstance(callbacks, Iterable):
        raise TypeError("callbacks must be a list: write callbacks=[callback]")
    listed = tuple(callbacks)
    for callback in listed:
        if isinstance(callback, type) or not any(hasattr(callback, name) for name in _EVENTS):
            raise TypeError(f"{callback!r} is not a callback. Pass an instance of engine.Callback.")
    return listed


def notify(callbacks: Iterable[object], event: str, model: object) -> None:
    for callback in callbacks:
        if method := getattr(callback, event, None):
            method(model)
