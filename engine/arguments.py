"""Checks on the arguments of the public classes."""

import math
import numbers
import operator
from collections.abc import Mapping
from typing import Any

_REMEDIES = {
    "size": "use vector_size",
    "iter": "use epochs",
    "hs": "training is by negative sampling only",
    "cbow_mean": "the context is always averaged",
    "dm_mean": "the context is always averaged",
    "dm_concat": "the context is always averaged",
    "max_vocab_size": "use min_count",
    "max_final_vocab": "use min_count",
    "update": "the vocabulary is fixed once built",
    "distributed": "use workers",
    "onepass": "LSI always takes one pass",
}


def refuse(owner: str, unsupported: Mapping[str, object]) -> None:
    if unsupported:
        names = (f"{name!r} ({_REMEDIES.get(name, 'leave it out')})" for name in unsupported)
        raise TypeError(f"{owner} does not support the argument {', '.join(names)}.")


def integer(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    try:
        exact = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= exact <= most:
        raise ValueError(f"{name} must be from {least:,} to {most:,}, not {exact:,}")
    return exact


def real(name: str, value: Any, least: float, most: float = math.inf) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (math.isfinite(number) and least <= number <= most):
        raise ValueError(f"{name} must be finite and from {least:g} to {most:g}, not {number:g}")
    return number
