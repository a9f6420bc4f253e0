"""The files as a trial sees them: the user's, under the trial's own changes.

A path has two forms. The trial knows a file by its `path`, and its content lies at `real`: at the
same path if it is untouched, under the layer if the trial wrote it, and at its old path if the
trial only moved it. Nothing here writes.
"""

import errno
import os
import re
import stat
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from stress.isolation.seccomp import refusal

_MAX_LINKS = 40  # as in the kernel
_MAX_REMEMBERED = 100_000
# What lies here is the kernel's, and no file of the user's.
_KERNEL_FOLDERS = (b"/proc/", b"/sys/", b"/dev/pts/", b"/dev/mqueue/", b"/dev/hugepages/")
# These links lead to a file that a process holds, whatever its name is by now.
_HELD_FILE = re.compile(rb"/proc/\d+/(task/\d+/)?(cwd|root|exe|(fd|map_files|ns)/[^/]+)")


@dataclass(eq=False)
class Borrowed:
    """A file whose entry in the layer is empty, since its content still lies elsewhere."""

    origin: bytes | None
    """None once the content has been copied. Hard links share this object."""
    memory: IO[bytes] | None = None
    """Holds a file that the trial made in shared memory, and that `origin` leads to."""
    names: list[tuple["Folder", bytes]] = field(default_factory=list)
    """Each folder and name that it has been given."""


@dataclass(eq=False)
class Folder:
    """A folder that has an entry in the layer."""

    parent: "Folder | None"
    """None for the root, and for a folder that was removed."""
    name: bytes
    origin: bytes | None
    """The user's folder whose entries show through. None if the trial made it."""
    device: int
    entries: dict[bytes, "Folder | Borrowed"] = field(default_factory=dict)
    replaced: set[bytes] = field(default_factory=set)
    """The names for which the origin no longer counts. Each is in the layer, or is gone."""
    is_changed: bool = False
    """Whether its status is that of its entry in the layer."""
    has_own_mode: bool = False
    """Whether that entry also says who may write to it, as it does for the user's own."""
    is_listed: bool = True

    @property
    def path(self) -> bytes:
        """Empty for the root. Raises FileNotFoundError if it was removed."""
        if self.parent:
            return self.parent.path + b"/" + self.name
        if self.name:
            raise refusal(errno.ENOENT)
        return b""


class Place(NamedTuple):
    """Where a path leads. It may be a free name in a folder that exists."""

    path: bytes
    real: bytes
    mode: int
    """0 if there is nothing."""
    node: Folder | Borrowed | None
    is_diverted: bool = False
    """Whether the kernel, given the same path, would arrive somewhere else."""
    is_personal: bool = False
    """Whether the way led through /proc, so that it holds for one thread and one moment."""


class View:
    def __init__(self, layer: bytes) -> None:
        self.layer = layer
        self.root = Folder(None, b"", b"", os.stat("/").st_dev)
        self.over: dict[bytes, Folder] = {b"": self.root}
        """The folder that lies over each of the user's, by its real path."""
        self.borrowed: dict[bytes, Borrowed] = {}
        """By the real path of each file's first origin."""
        self.stand_ins: dict[tuple[int, int], bytes] = {}
        """By the device and inode of the file that each replaces."""
        self._outside: tuple[bytes, ...] = _KERNEL_FOLDERS
        self._top = Place(b"", b"", stat.S_IFDIR, self.root)
        self._remembered: dict[tuple[bytes, bytes], Place] = {}

    def share(self, folder: bytes) -> None:
        self._outside += (folder + b"/",)

    def is_outside(self, place: Place) -> bool:
        """Whether a place is not isolated: it is the kernel's, or shared with the harness."""
        return place.real == place.path and place.path.startswith(self._outside)

    def is_own(self, real: bytes) -> bool:
        return (real + b"/").startswith(self.layer + b"/")

    def forget(self) -> None:
        """Call this when a folder or a link has come, gone or moved."""
        self._remembered.clear()

    def seen_as(self, real: bytes) -> bytes:
        """Returns the trial's path for what the kernel says that a process holds."""
        if self.is_own(real):
            return real[len(self.layer) :]
        if file := self.borrowed.get(real):
            for folder, name in file.names:
                if folder.entries.get(name) is file:
                    return folder.path + b"/" + name
            raise refusal(errno.ENOENT)
        above = real = real.rstrip(b"/")
        while above not in self.over:
            above = above.rpartition(b"/")[0]
        return self.over[above].path + real[len(above) :]

    def find(self, path: bytes, follow: bool, tid: int = 0, start: bytes = b"") -> Place:
        """Returns where a path leads for a thread. A relative one begins at the real folder
        `start`. Raises what the kernel would if a folder on the way is missing."""
        head, _, name = path.rstrip(b"/").rpartition(b"/")
        if path.startswith(b"/"):
            start = b""
        key = (start, head)
        parent = self._remembered.get(key)
        if parent is None:
            parent = self._walk(self._starting_at(start, tid), head + b"/.", True, tid, 0)
            if len(self._remembered) > _MAX_REMEMBERED:
                self.forget()
            if not parent.is_personal and not self.is_outside(parent):
                self._remembered[key] = parent
        place = self._step(parent, name, follow, tid, 0)
        if path.endswith(b"/") and place.mode and not stat.S_ISDIR(place.mode):
            raise refusal(errno.ENOTDIR)
        return place

    def _starting_at(self, real: bytes, tid: int) -> Place:
        place = self._walk(self._top, self.seen_as(real), True, tid, 0)
        return place._replace(is_diverted=place.real != real.rstrip(b"/"))

    def _walk(self, place: Place, path: bytes, follow: bool, tid: int, links: int) -> Place:
        *folders, last = path.split(b"/")
        for name in folders:
            place = self._step(place, name, True, tid, links)
        return self._step(place, last, follow, tid, links)

    def _step(self, parent: Place, name: bytes, follow: bool, tid: int, links: int) -> Place:
        if not stat.S_ISDIR(parent.mode):
            raise refusal(errno.ENOTDIR if parent.mode else errno.ENOENT)
        if name in (b"", b"."):
            return parent
        if name == b"..":
            above = self._walk(self._top, parent.path.rpartition(b"/")[0], True, tid, links)
            is_diverted = parent.is_diverted or above.real != parent.real.rpartition(b"/")[0]
            return above._replace(is_diverted=is_diverted, is_personal=parent.is_personal)
        place = self._entry(parent, name)
        if place.real == self.layer:  # the job has read a real path, as from /proc/self/exe
            return self._top._replace(is_diverted=True, is_personal=place.is_personal)
        if not follow or not stat.S_ISLNK(place.mode):
            return place
        if links >= _MAX_LINKS:
            raise refusal(errno.ELOOP)
        if _HELD_FILE.fullmatch(place.path):
            return self._held(place, tid)
        is_self = place.path in (b"/proc/self", b"/proc/thread-self")
        target = b"%d" % tid if is_self else os.readlink(place.real)
        start = self._top if target.startswith(b"/") else parent
        start = start._replace(is_diverted=place.is_diverted, is_personal=place.is_personal)
        return self._walk(start, target, True, tid, links + 1)

    def _entry(self, parent: Place, name: bytes) -> Place:
        path = parent.path + b"/" + name
        real = natural = parent.real + b"/" + name
        node = None
        if isinstance(folder := parent.node, Folder):
            node = folder.entries.get(name)
            if node and node.origin:
                real = node.origin
            elif name in folder.replaced:
                real = self.layer + path
        try:
            status = os.stat(real, follow_symlinks=node is not None)
            mode = status.st_mode
            if self.stand_ins:
                real = self.stand_ins.get((status.st_dev, status.st_ino), real)
        except FileNotFoundError:
            mode = 0
        is_diverted = parent.is_diverted or real != natural
        return Place(path, real, mode, node, is_diverted, parent.is_personal or path == b"/proc")

    def _held(self, link: Place, tid: int) -> Place:
        """Returns the file behind a link such as /proc/self/fd/3."""
        target, status = os.readlink(link.real), os.stat(link.real)
        if not target.startswith(b"/") or not _is_named(target, status):
            return link._replace(mode=status.st_mode)  # a pipe, say, or a file with no name
        place = self._walk(self._top, self.seen_as(target), False, tid, 0)
        is_diverted = link.is_diverted or place.real != target.rstrip(b"/")
        return place._replace(is_diverted=is_diverted, is_personal=True)


def _is_named(path: bytes, status: os.stat_result) -> bool:
    return not path.endswith(b" (deleted)") or (
        os.path.lexists(path) and os.path.samestat(os.lstat(path), status)
    )
