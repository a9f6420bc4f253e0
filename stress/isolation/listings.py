"""List a folder of the user's in which the trial has changed something.

The job holds the user's own folder, so that its identity never changes. We answer its reads.
"""

import itertools
import os
import stat
import struct
from collections import deque
from collections.abc import Iterator

from stress.isolation.view import Folder, View

_HEADER = struct.Struct("=QqHB")  # of struct linux_dirent64
# Listings that are never read to their end are forgotten beyond this many.
_MAX_UNFINISHED = 4096


def differs(folder: Folder) -> bool:
    return bool(folder.replaced) or not folder.is_listed


def entries(view: View, folder: Folder) -> Iterator[os.DirEntry[bytes]]:
    if folder.origin is not None and folder.is_listed:
        with os.scandir(folder.origin + b"/") as users:
            yield from (entry for entry in users if entry.name not in folder.replaced)
    with os.scandir(view.layer + folder.path) as own:
        yield from (entry for entry in own if entry.name in folder.replaced)


class Listings:
    """The listings that the job is in the middle of, each under a number above 0."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._unread: dict[int, deque[bytes]] = {}
        self._numbers = itertools.count(1)

    def begin(self, folder: Folder) -> int:
        number = next(self._numbers)
        records = deque(_record(number, 1, stat.S_IFDIR, name) for name in (b".", b".."))
        for entry in entries(self._view, folder):
            records.append(_record(number, entry.inode(), _kind(entry), entry.name))
        self._unread[number] = records
        if len(self._unread) > _MAX_UNFINISHED:
            del self._unread[next(iter(self._unread))]
        return number

    def read(self, number: int, room: int) -> bytes:
        """Returns the next records that fit, as getdents64 would."""
        records, taken = self._unread.get(number), bytearray()
        while records and len(taken) + len(records[0]) <= room:
            taken += records.popleft()
        if not records:
            self._unread.pop(number, None)
        return bytes(taken)


def _kind(entry: os.DirEntry[bytes]) -> int:
    if entry.is_symlink():
        return stat.S_IFLNK
    if entry.is_dir():
        return stat.S_IFDIR
    return stat.S_IFREG if entry.is_file() else 0  # unknown, so the job will ask


def _record(position: int, inode: int, kind: int, name: bytes) -> bytes:
    length = (_HEADER.size + len(name) + 8) // 8 * 8  # with a zero at its end, and aligned
    return (_HEADER.pack(inode, position, length, kind >> 12) + name).ljust(length, b"\0")
