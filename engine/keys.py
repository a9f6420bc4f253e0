"""The keys of a table's rows."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Key = str | int


class KeyIndex(Mapping[Key, int]):
    """Key to row, in order of first appearance.

    An integer is a key like any other, so a tag of 10**18 costs one row. Keys 0, 1, 2, ... in
    that order, the usual tags of a large corpus, cost no memory at all.
    """

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self.in_order: list[Key] | range = range(0)
        self._rows: dict[Key, int] = {}
        self.has_integers = False
        if isinstance(keys, range) and keys == range(len(keys)):
            self.in_order, self.has_integers = keys, True
            return
        for row, key in enumerate(keys):
            if self.add(key) != row:
                raise ValueError(f"The key {key!r} occurs twice. Keys must be distinct.")

    def add(self, key: Any) -> int:
        """The key's row, which is a new last one if the key is new."""
        if isinstance(key, str):
            key = str(key)
        else:
            try:
                key = operator.index(key)
            except TypeError:
                raise TypeError(f"A key or tag must be a str or an int, not {key!r}") from None
            self.has_integers = True
        size = len(self.in_order)
        if isinstance(self.in_order, range):
            if isinstance(key, int) and 0 <= key <= size:
                self.in_order = range(max(size, key + 1))
                return key
            self._rows = {row: row for row in self.in_order}
            self.in_order = list(self.in_order)
        row = self._rows.setdefault(key, size)
        if row == size:
            self.in_order.append(key)
        return row

    def __getitem__(self, key: Key) -> int:
        if isinstance(self.in_order, list):
            return self._rows[key]
        if hasattr(key, "__index__") and 0 <= (row := operator.index(key)) < len(self.in_order):
            return row
        raise KeyError(key)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.in_order)

    def __len__(self) -> int:
        return len(self.in_order)
