"""Split an input into its own records, and write a chosen part of them. Bytes are never decoded."""

import codecs
import mmap
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from probes.support.errors import UserError
from stress.reduce.search import Selection

_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
# A quote counts only around a whole field, whichever of the usual separators the file has.
_QUOTED_FIELD = rb'(?<![^,;\t|\r\n\xbf]) *+"(?:[^"]++|"")*+"(?= *+(?:[,;\t|\r\n]|\Z))'
_ROW = re.compile(rb"(?!\Z)(?:" + _QUOTED_FIELD + rb'|[^\r\n",;\t|]++|[^\r\n])*+(?:\r\n?|\n|\Z)')
_TWO_FIELDS = re.compile(rb'[^,;\t|"\s]"? *[,;\t|][,;\t|" ]*[^,;\t|"\s]')
# A title, and the empty rows below it, take no more than this.
_MAX_ROWS_ABOVE_HEADER = 10
# Text has no zero byte, and other formats have one early.
_SNIFFED_BYTES = 8192
_CHUNK = 1 << 24


class Records(Protocol):
    unit: str
    count: int

    def write(self, kept: Selection, target: Path) -> None: ...


class NotRecords(UserError):
    """A file is of no format that can be split."""


def read(path: Path, suffix: str) -> Records:
    if path.is_dir():
        return Folder(path)
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return ArrayRows(path)
    if b"\0" in start:
        raise NotRecords("it is binary, compressed or UTF-16, and has no lines to split")
    return Text(path, is_table=suffix.lower().endswith((".csv", ".tsv")))


def size_of(path: Path) -> int:
    if path.is_dir():
        return sum((path / name).stat().st_size for name in Folder(path).names)
    return path.stat().st_size


class Text:
    """Lines, as in JSON Lines, or the rows of a table. A byte order mark and a header stay."""

    def __init__(self, path: Path, is_table: bool) -> None:
        self.unit = "row" if is_table else "line"
        self._path = path
        self._edges = np.zeros(1, np.int64)
        if path.stat().st_size:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
                self._edges = np.fromiter(_edges(text, is_table), np.int64)
        self.count = len(self._edges) - 1

    def header(self) -> bytes:
        return b"".join(self._read(0, self._edges[0]))

    def record(self, position: int) -> bytes:
        return b"".join(self._read(self._edges[position], self._edges[position + 1]))

    def write(self, kept: Selection, target: Path) -> None:
        with target.open("wb") as file:
            file.write(self.header())
            for run in np.split(kept, np.flatnonzero(np.diff(kept) != 1) + 1):
                if len(run):
                    file.writelines(self._read(self._edges[run[0]], self._edges[run[-1] + 1]))

    def _read(self, start: int, end: int) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            for offset in range(start, end, _CHUNK):
                yield os.pread(file.fileno(), min(_CHUNK, end - offset), offset)


def _edges(text: mmap.mmap, is_table: bool) -> Iterator[int]:
    """Yields where the first record starts, and where each ends."""
    start = len(codecs.BOM_UTF8) if text[:3] == codecs.BOM_UTF8 else 0
    if is_table:
        start = _end_of_header(text, start)
    yield start
    for record in (_ROW if is_table else _LINE).finditer(text, start):
        yield record.end()


def _end_of_header(text: mmap.mmap, start: int) -> int:
    """The header is the first row with two fields, or else the first row."""
    ends = []
    for _, row in zip(range(_MAX_ROWS_ABOVE_HEADER), _ROW.finditer(text, start), strict=False):
        if _TWO_FIELDS.search(row[0]):
            return row.end()
        ends.append(row.end())
    return ends[0] if ends else start


class ArrayRows:
    unit = "row"

    def __init__(self, path: Path) -> None:
        try:
            self._array = np.load(path, mmap_mode="r")
            self.count = len(self._array)
        except (ValueError, TypeError, EOFError):
            raise NotRecords("it is an .npy file of objects, of one number, or cut short") from None

    def write(self, kept: Selection, target: Path) -> None:
        rows = self._array[kept]
        with target.open("wb") as file:
            np.save(file, np.asfortranarray(rows) if np.isfortran(self._array) else rows)


class Folder:
    """The files at any depth. A folder goes with its last file, and an empty one stays.

    A link to a folder is followed once. Any other way to the same folder stays a link.
    """

    unit = "file"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._empty = [Path()]
        self._links: dict[Path, Path] = {}
        self.names: list[Path] = []
        root = path.resolve()
        found = {root: Path()}
        for parent, folders, names in os.walk(path, followlinks=True):
            relative = Path(parent).relative_to(path)
            self.names += [relative / name for name in names if Path(parent, name).is_file()]
            if not folders and not names:
                self._empty.append(relative)
            for name in sorted(folders):
                real, here = Path(parent, name).resolve(), relative / name
                first = real.relative_to(root) if real.is_relative_to(root) else here
                first = found.setdefault(real, first)
                if first != here:
                    self._links[here] = first
                if first != here or real in root.parents:
                    folders.remove(name)
        self.names.sort()
        self.count = len(self.names)

    def left_out(self, kept: Selection) -> list[Path]:
        """Returns the fewest files and folders to remove, so that only the kept files stay."""
        staying = {self.names[position] for position in kept} | {*self._empty, *self._links}
        staying |= {folder for name in staying for folder in name.parents}
        gone = set()
        for name in set(self.names) - staying:
            while name.parent not in staying:
                name = name.parent
            gone.add(name)
        return sorted(gone)

    def write(self, kept: Selection, target: Path) -> None:
        for folder in self._empty:
            (target / folder).mkdir(parents=True, exist_ok=True)
        for position in kept:
            name = self.names[position]
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self._path / name, target / name)
        for link, folder in self._links.items():
            (target / link).parent.mkdir(parents=True, exist_ok=True)
            (target / link).symlink_to(os.path.relpath(folder, link.parent))
