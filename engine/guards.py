"""Overflow guards: exact checks, in Python's unbounded integers, to make before allocating.

They accept numpy integers too, whose own products would wrap, and they run under `python -O`.
"""

import operator
from typing import SupportsIndex

__all__ = ["check_blas_length", "check_offset", "check_table"]


def check_table(rows: SupportsIndex, columns: SupportsIndex, itemsize: SupportsIndex = 4) -> int:
    """The size in bytes of a table. Raises OverflowError if it or a dimension exceeds int64."""
    height, width = _size("rows", rows), _size("columns", columns)
    item = _size("itemsize", itemsize)
    size = height * width * item
    if max(size, height, width, item) > _largest(64, signed=True):
        raise OverflowError(
            f"A table of {height:,} rows x {width:,} columns x {item:,} bytes = {size:,} bytes "
            "does not fit int64. Use fewer rows or columns."
        )
    return size


def check_blas_length(length: SupportsIndex, bits: int = 32) -> int:
    """`length`, if BLAS's signed integer holds it. Otherwise raises OverflowError.

    BLAS itself would see a negative or smaller length, and return a wrong answer in silence.
    """
    exact, largest = _size("length", length), _largest(bits, signed=True)
    if exact > largest:
        raise OverflowError(
            f"A length of {exact:,} does not fit BLAS's {bits}-bit integer. "
            f"Work in pieces of at most {largest:,}."
        )
    return exact


def check_offset(
    row: SupportsIndex, width: SupportsIndex, bits: int = 64, *, signed: bool = True
) -> int:
    """row x width, if an index of that many bits holds it. Otherwise raises OverflowError."""
    index, stride, largest = _size("row", row), _size("width", width), _largest(bits, signed)
    if index * stride > largest:
        raise OverflowError(
            f"Row {index:,} x width {stride:,} = {index * stride:,} does not fit "
            f"{'int' if signed else 'uint'}{bits}. The last row that does is {largest // stride:,}."
        )
    return index * stride


def _size(name: str, value: SupportsIndex) -> int:
    try:
        exact = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if exact < 0:
        raise ValueError(f"{name} is negative ({exact:,}): it may have overflowed already")
    return exact


def _largest(bits: int, signed: bool) -> int:
    if bits not in (8, 16, 32, 64):
        raise ValueError(f"bits must be 8, 16, 32 or 64, not {bits!r}")
    return (1 << (int(bits) - signed)) - 1
