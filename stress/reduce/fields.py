"""The names of a dtype's fields, which often come from the header of a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def names(dtype: np.dtype[Any]) -> Iterator[str]:
    """Yields them at every depth, each before those inside it."""
    for name in dtype.base.names or ():
        yield name
        yield from names(dtype.base[name])


def renamed(dtype: np.dtype[Any], new_names: Iterator[str]) -> np.dtype[Any]:
    """Returns the same layout under other names, given in the order of `names`, with no titles."""
    if dtype.subdtype:
        return np.dtype((renamed(dtype.base, new_names), dtype.shape))
    if not dtype.names or not dtype.fields:
        return dtype
    layout: Any = {"names": [], "formats": [], "offsets": [], "itemsize": dtype.itemsize}
    for name in dtype.names:
        layout["names"].append(next(new_names))
        layout["formats"].append(renamed(dtype[name], new_names))
        layout["offsets"].append(dtype.fields[name][1])
    made: np.dtype[Any] = np.dtype(layout)
    return made
