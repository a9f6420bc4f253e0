"""What the broker does for each kind of call. Each method answers it, or raises its error.

A call goes through unchanged only if it changes no file, or if its file is not isolated.
"""

import ctypes
import errno
import os
import socket
import stat
import struct
import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from stress.isolation import detour, listings
from stress.isolation.changes import Changes, check_writable
from stress.isolation.request import Name, Request
from stress.isolation.seccomp import checked, refusal
from stress.isolation.view import Folder, Place, View

_libc = ctypes.CDLL(None, use_errno=True)

NO_FOLLOW, REMOVE_FOLDER, FOLLOW, EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000  # the AT_ flags
CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NEWFSTATAT, _LINKAT, _STATX = 262, 265, 332
_STAT_SIZE, _STATX_SIZE = 144, 256
# It does nothing to a folder, and so marks the descriptors whose position we have set.
_OURS = os.O_APPEND
_MAX_SOCKET_ADDRESS, _MAX_FIRST_LINE = 110, 256
# A tracer that stays this long is no check of ours.
_MAX_RESTARTS = 100


class Unsupported(Exception):
    """The job asks for what no isolated process can have."""


class Server:
    def __init__(self, view: View, changes: Changes, password: int) -> None:
        self.watched: dict[bytes, str] = {}
        """Paths that end in a slash, each with the file to create once it is opened."""
        self._view, self._changes, self._password = view, changes, password
        self._listings = listings.Listings(view)
        self._short_paths: dict[tuple[int, int], bytes] = {}
        self._restarts: Counter[int] = Counter()

    def open(self, call: Request, name: Name, flags: int, mode: int) -> None:
        is_new = flags & os.O_CREAT and flags & os.O_EXCL
        place = self._find(call, name, not is_new and not flags & os.O_NOFOLLOW)
        self._note_opening(place)
        if flags & os.O_PATH or _is_special(place) or self._view.is_outside(place):
            self._pass_on(call, {name: place}, may_block=stat.S_ISFIFO(place.mode))
        elif flags & CHANGING or place.is_diverted:
            descriptor = self._opened(call, name, place, flags, mode)
            try:
                call.listener.answer_with_file(call.id, descriptor, flags)
            finally:
                os.close(descriptor)
        else:
            call.let_through()

    def _opened(self, call: Request, name: Name, place: Place, flags: int, mode: int) -> int:
        if flags & os.O_CREAT and (name.text.endswith(b"/") or stat.S_ISDIR(place.mode)):
            raise refusal(errno.EEXIST if place.mode and flags & os.O_EXCL else errno.EISDIR)
        if flags & os.O_CREAT and (flags & os.O_EXCL or not place.mode):
            return self._changes.create(place, flags, call.masked(mode))
        _check_exists(place)
        if stat.S_ISLNK(place.mode):
            raise refusal(errno.ENOTDIR if flags & os.O_DIRECTORY else errno.ELOOP)
        if flags & os.O_DIRECTORY and not stat.S_ISDIR(place.mode):
            raise refusal(errno.ENOTDIR)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return os.open(self._changes.room_for_nameless(place), flags, call.masked(mode))
        flags &= ~(os.O_CREAT | os.O_NOFOLLOW)
        if not flags & CHANGING:
            return os.open(place.real or b"/", flags)
        return os.open(self._for_writing(place, keeps_content=not flags & os.O_TRUNC), flags)

    def _note_opening(self, place: Place) -> None:
        for watched in list(self.watched):
            if (place.real + b"/").startswith(watched):
                os.close(os.open(self.watched.pop(watched), os.O_CREAT, 0o600))

    def _for_writing(self, place: Place, keeps_content: bool) -> bytes:
        if not stat.S_ISREG(place.mode):
            raise refusal(errno.EISDIR if stat.S_ISDIR(place.mode) else errno.EINVAL)
        check_writable(place.real)
        return self._changes.own(place, keeps_content)

    def status(self, call: Request, name: Name, flags: int, into: int, mask: int = -1) -> None:
        """Serve `stat` and its kin, or `statx` if there is a mask. The result goes to the
        argument `into`."""
        place = self._find(call, name, not flags & NO_FOLLOW or name.text.endswith(b"/"))
        is_changed = isinstance(place.node, Folder) and place.node.is_changed
        if not place.is_diverted and not is_changed:
            call.let_through()
            return
        real = self._view.layer + place.path if is_changed else place.real or b"/"
        flags = NO_FOLLOW if stat.S_ISLNK(place.mode) else 0
        result = ctypes.create_string_buffer(_STAT_SIZE if mask < 0 else _STATX_SIZE)
        if mask < 0:
            checked(_libc.syscall(_NEWFSTATAT, -1, real, result, flags))
        else:
            checked(_libc.syscall(_STATX, -1, real, flags, mask, result))
        if is_changed:  # it keeps the identity that its descriptors have
            held = os.stat(place.real + b"/")
            if mask < 0:
                struct.pack_into("QQ", result, 0, held.st_dev, held.st_ino)
            else:
                struct.pack_into("Q", result, 32, held.st_ino)
                struct.pack_into("II", result, 136, os.major(held.st_dev), os.minor(held.st_dev))
        call.write(call.arguments[into], result.raw)
        call.answer()

    def read_link(self, call: Request, name: Name) -> None:
        place = self._find(call, name, name.text.endswith(b"/"))
        if place.is_diverted and place.mode and not stat.S_ISLNK(place.mode):
            raise refusal(errno.EINVAL)
        self._pass_on(call, {name: place})

    def inspect(self, call: Request, name: Name, flags: int = 0) -> None:
        """Serve a call that reads a file's permissions or attributes."""
        place = self._find(call, name, not flags & NO_FOLLOW)
        if isinstance(place.node, Folder) and place.node.has_own_mode:
            place = place._replace(real=self._view.layer + place.path, is_diverted=True)
        self._pass_on(call, {name: place})

    def look(self, call: Request, name: Name) -> None:
        """Serve any other call that reads."""
        self._pass_on(call, {name: self._find(call, name, True)})

    def working_folder(self, call: Request) -> None:
        real = call.held()
        if real.endswith(b" (deleted)") or (path := self._view.seen_as(real) or b"/") == real:
            call.let_through()
        elif len(path) >= call.arguments[1]:
            raise refusal(errno.ERANGE)
        else:
            call.write(call.arguments[0], path + b"\0")
            call.answer(len(path) + 1)

    def list_folder(self, call: Request) -> None:
        folder = self._view.over.get(real := call.held(call[0]).rstrip(b"/"))
        if folder is None or not listings.differs(folder):
            call.let_through()
            return
        with open(f"/proc/{call.tid}/fdinfo/{call[0]}", "rb") as info:
            _, position, _, flags, *_ = info.read().split()
        number, mode = int(position), int(flags, 8)
        if number and not mode & _OURS:  # it began before the first change
            call.let_through()
            return
        if not number:
            # The descriptor's position says which listing it is in, and a rewind starts a new one.
            number = self._listings.begin(folder)
            ours = os.open(real + b"/", os.O_DIRECTORY | _OURS)
            try:
                os.lseek(ours, number, os.SEEK_SET)
                call.listener.replace_file(call.id, call[0], ours, mode)
            finally:
                os.close(ours)
        records = self._listings.read(number, call[2])
        call.write(call.arguments[1], records)
        call.answer(len(records))

    def start_program(self, call: Request, name: Name, flags: int = 0) -> None:
        place = self._find(call, name, not flags & NO_FOLLOW)
        line = _first_line(place)
        program = place
        if line:
            with suppress(OSError):
                program = self._find(call, call.named(line[0], name.position), True)
        if not place.is_diverted and not program.is_diverted:
            call.let_through()
            return
        changed: dict[int, detour.Argument] = {name.position: program.real}
        if program is not place:  # the kernel would look for the interpreter among the real files
            checked(_libc.access(place.real, os.X_OK))
            words = _pointers(call, call.arguments[name.position + 1])
            changed[name.position + 1] = [*line, name.text, *words[1:]]
        self._detour(call, changed, may_block=True)

    def alter(self, call: Request, name: Name, flags: int = 0, by_path: int | None = None) -> None:
        """Serve a change of mode, owner, times or attributes. For a call that takes a descriptor,
        `by_path` is the number of its twin that takes a path."""
        place = self._find(call, name, not flags & NO_FOLLOW)
        _check_exists(place)
        if self._view.is_outside(place):
            self._pass_on(call, {name: place}, number=by_path)
            return
        if self._changes.is_users(place):
            if _is_special(place):
                call.answer()  # it can't be copied, and stays as it is
                return
            if os.geteuid() not in (0, os.lstat(place.real or b"/").st_uid):
                check_writable(place.real or b"/")
        self._detour(call, {name.position: self._changes.own(place)}, by_path)

    def truncate(self, call: Request, name: Name) -> None:
        place = self._find(call, name, True)
        if self._view.is_outside(place):
            self._pass_on(call, {name: place})
            return
        _check_exists(place)
        self._detour(call, {name.position: self._for_writing(place, call.arguments[1] > 0)})

    def make_folder(self, call: Request, name: Name, mode: int) -> None:
        if place := self._isolated(call, name._replace(text=name.text.rstrip(b"/") or b"/")):
            self._changes.make_folder(place, call.masked(mode))
            call.answer()

    def make(self, call: Request, name: Name) -> None:
        """Serve a call that makes a symbolic link, a pipe or a device."""
        if place := self._isolated(call, name):
            _check_no_slash(name, place)
            self._detour(call, {name.position: self._changes.claim(place)})

    def remove(self, call: Request, name: Name, flags: int) -> None:
        if place := self._isolated(call, name):
            _check_no_dots(name, errno.EINVAL if flags else errno.EISDIR)
            self._changes.remove(place, is_folder=bool(flags & REMOVE_FOLDER))
            call.answer()

    def rename(self, call: Request, old: Name, new: Name, flags: int) -> None:
        source, target = self._find(call, old, False), self._find(call, new, False)
        if not self._passed_on_both(call, {old: source, new: target}):
            _check_no_dots(old, errno.EBUSY)
            _check_no_dots(new, errno.EBUSY)
            if new.text.endswith(b"/") and source.mode and not stat.S_ISDIR(source.mode):
                raise refusal(errno.ENOTDIR)
            self._changes.rename(source, target, flags)
            call.answer()

    def link(self, call: Request, old: Name, new: Name, flags: int) -> None:
        source = self._find(call, old, bool(flags & (FOLLOW | EMPTY_PATH)))
        target = self._find(call, new, False)
        if source.path.startswith(b"/proc/") and not self._view.is_outside(target):
            entry = self._changes.claim(target)  # for a file that has no name yet
            self._detour(call, {1: source.real, 3: entry, 4: FOLLOW}, _LINKAT)
        elif not self._passed_on_both(call, {old: source, new: target}):
            _check_no_slash(new, target)
            self._changes.link(source, target)
            call.answer()

    def socket(self, call: Request, binds: bool) -> None:
        address = call.read(call.arguments[1], min(call[2], _MAX_SOCKET_ADDRESS))
        family, path = address[:2], address[2:].partition(b"\0")[0]
        if family != struct.pack("H", socket.AF_UNIX) or not path:
            call.let_through()
            return
        place = self._find(call, call.named(path, 1), not binds)
        if not place.is_diverted and (not binds or self._view.is_outside(place)):
            call.let_through()
            return
        if binds and place.mode:
            raise refusal(errno.EADDRINUSE)
        real = place.real
        if binds and not self._view.is_outside(place):
            real = self._changes.claim(place)
        address = family + self._shortened(real)
        self._detour(call, {1: address, 2: len(address)}, may_block=not binds)

    def _shortened(self, real: bytes) -> bytes:
        """Returns a path that fits a socket's address. The job may read it back and pass it on,
        so it stays good."""
        folder, _, name = real.rpartition(b"/")
        status = os.stat(folder + b"/")
        if (key := (status.st_dev, status.st_ino)) not in self._short_paths:
            held = os.open(folder + b"/", os.O_PATH)
            self._short_paths[key] = b"/proc/%d/fd/%d/" % (os.getpid(), held)
        return self._short_paths[key] + name

    def _find(self, call: Request, name: Name, follow: bool) -> Place:
        return self._view.find(name.text, follow, call.tid, name.start)

    def _isolated(self, call: Request, name: Name) -> Place | None:
        """Returns the entry that a call names, or serves the call if that is not isolated."""
        place = self._find(call, name, False)
        if not self._view.is_outside(place):
            return place
        self._pass_on(call, {name: place})
        return None

    def _passed_on_both(self, call: Request, places: Mapping[Name, Place]) -> bool:
        outside = [self._view.is_outside(place) for place in places.values()]
        if all(outside):
            self._pass_on(call, places)
        elif any(outside):
            raise refusal(errno.EXDEV)
        return all(outside)

    def _pass_on(
        self,
        call: Request,
        places: Mapping[Name, Place],
        may_block: bool = False,
        number: int | None = None,
    ) -> None:
        """Let the job make a call itself, on the real paths."""
        if any(place.is_diverted for place in places.values()):
            paths = {name.position: place.real or b"/" for name, place in places.items()}
            self._detour(call, paths, number, may_block)
        else:
            call.let_through()

    def _detour(
        self,
        call: Request,
        changed: Mapping[int, detour.Argument],
        number: int | None = None,
        may_block: bool = False,
    ) -> None:
        """Unless it may block, the call ends before another can change where its paths lead."""
        if self._restarts[call.tid] > _MAX_RESTARTS:
            raise Unsupported("the job runs under a debugger or a tracer")
        changed = {**changed, detour.PASSWORD_POSITION: self._password}

        def make() -> None:
            was_made = detour.make_call(call, number or call.number, changed)
            self._restarts[call.tid] = 0 if was_made else self._restarts[call.tid] + 1

        if may_block:
            threading.Thread(target=make, daemon=True).start()
        else:
            make()


def _is_special(place: Place) -> bool:
    """Whether it is a device, a pipe or a socket."""
    return stat.S_IFMT(place.mode) not in (0, stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def _check_exists(place: Place) -> None:
    if not place.mode:
        raise refusal(errno.ENOENT)


def _check_no_slash(name: Name, place: Place) -> None:
    if name.text.endswith(b"/") and not place.mode:
        raise refusal(errno.ENOENT)


def _check_no_dots(name: Name, error_number: int) -> None:
    if name.text.rstrip(b"/").rpartition(b"/")[2] in (b".", b".."):
        raise refusal(error_number)


def _first_line(program: Place) -> list[bytes]:
    """Returns a script's interpreter and its one argument, or nothing for any other file."""
    if stat.S_ISREG(program.mode):
        with suppress(OSError), open(program.real, "rb") as file:
            line = file.readline(_MAX_FIRST_LINE)
            if line.startswith(b"#!"):
                return line[2:].strip(b" \t\n").split(None, 1)
    return []


def _pointers(call: Request, address: int) -> list[int]:
    """Returns an array of pointers, up to its null."""
    found: list[int] = []
    while address and (pointer := int.from_bytes(call.read(address, 8), "little")):
        found.append(pointer)
        address += 8
    return found
