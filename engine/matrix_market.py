"""Streaming a Matrix Market file with a row for each document, as gensim's MmCorpus writes it."""

import itertools
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from engine.errors import CorpusError
from engine.files import StrPath, open_text
from engine.guards import check_blas_length

LINES_PER_READ = 1 << 15
_POSITION = [("document", np.int64), ("term", np.int64)]
_FIELDS = {
    "real": np.dtype([*_POSITION, ("weight", np.float64)]),
    "integer": np.dtype([*_POSITION, ("weight", np.float64)]),
    "pattern": np.dtype(_POSITION),
}

Entries = NDArray[Any]


def chunks(path: StrPath, size: int) -> Iterator[Any]:
    """Sparse matrices of terms x at most `size` documents."""
    with open_text(path) as file:
        reader = _Reader(path, file)
        blocks = reader.blocks()
        waiting = np.empty(0, reader.dtype)
        for first in range(1, reader.documents + 1, size):
            stop = min(first + size, reader.documents + 1)
            parts = [waiting]
            while not len(parts[-1]) or parts[-1]["document"][-1] < stop:
                if (block := next(blocks, None)) is None:
                    break
                parts.append(block)
            entries = np.concatenate(parts)
            entries, waiting = np.split(entries, [int(np.searchsorted(entries["document"], stop))])
            has_weights = "weight" in (entries.dtype.names or ())
            weights = entries["weight"] if has_weights else np.ones(len(entries))
            positions = (entries["term"] - 1, entries["document"] - first)
            yield sparse.csc_array((weights, positions), shape=(reader.terms, stop - first))


class _Reader:
    def __init__(self, path: StrPath, file: IO[str]) -> None:
        self.path, self.file, self.line = path, file, 0
        match self._next_line().lower().split():
            case ["%%matrixmarket", "matrix", "coordinate", field, "general"] if field in _FIELDS:
                self.dtype = _FIELDS[field]
            case _:
                raise self._error(
                    "expected '%%MatrixMarket matrix coordinate real general'. "
                    "Read other kinds with scipy.io.mmread, and pass the matrix"
                )
        while (text := self._next_line()).startswith("%"):
            pass
        sizes = text.split()
        if len(sizes) != 3 or not all(size.isdecimal() for size in sizes):
            raise self._error(f"expected 'DOCUMENTS TERMS ENTRIES', not {text[:60]!r}")
        self.documents, self.terms, self.entries = map(int, sizes)
        check_blas_length(self.terms)

    def blocks(self) -> Iterator[Entries]:
        seen, last = 0, 1
        while lines := list(itertools.islice(self.file, LINES_PER_READ)):
            try:
                block = self._parse(lines, last)
            except ValueError:
                raise self._locate(lines, last) from None
            self.line += len(lines)
            if len(block):
                seen, last = seen + len(block), block["document"][-1]
                yield block
        if seen != self.entries:
            raise self._error(
                f"the file ends after {seen:,} entries, but its header announces "
                f"{self.entries:,}. Copy or write it again"
            )

    def _parse(self, lines: list[str], last: int) -> Entries:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Only comments.
                block = np.loadtxt(lines, self.dtype, comments="%", ndmin=1)
        except ValueError:
            raise ValueError(f"expected '{' '.join(self.dtype.names or ()).upper()}'") from None
        documents, terms = block["document"], block["term"]
        if (
            (documents < 1) | (documents > self.documents) | (terms < 1) | (terms > self.terms)
        ).any():
            raise ValueError(f"outside the header's {self.documents:,} x {self.terms:,}, from 1")
        if (np.diff(documents, prepend=last) < 0).any():
            raise ValueError(
                "streaming needs the entries in order of row (document). "
                "Sort them, or pass scipy.io.mmread(path).T"
            )
        return block

    def _locate(self, lines: list[str], last: int) -> CorpusError:
        """Go over a block that failed line by line, to name the line."""
        for text in lines:
            self.line += 1
            try:
                last = self._parse([text], last)["document"].max(initial=last)
            except ValueError as error:
                return self._error(f"{text.strip()[:60]!r}: {error}")
        return self._error("the entries up to here can't be read")

    def _next_line(self) -> str:
        for text in self.file:
            self.line += 1
            if text.strip():
                return text.strip()
        raise self._error("the file is empty, or ends inside its header")

    def _error(self, problem: str) -> CorpusError:
        return CorpusError(f"{self.path}, line {max(self.line, 1):,}: {problem}.")
