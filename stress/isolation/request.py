"""One stopped system call: its arguments, the memory that they point to, and its answer."""

import ctypes
import errno
import mmap
import os
from typing import NamedTuple

from stress.isolation.seccomp import Listener, checked, refusal

_libc = ctypes.CDLL(None, use_errno=True)

_PATH_MAX = 4096
_WORKING_FOLDER = -100 & 0xFFFFFFFF  # AT_FDCWD


class _Span(ctypes.Structure):
    _fields_ = (("start", ctypes.c_size_t), ("length", ctypes.c_size_t))


# Made once, since the job waits while we read. Only the thread that serves calls uses them.
_buffer = ctypes.create_string_buffer(_PATH_MAX + 1)
_ours, _theirs = _Span(ctypes.addressof(_buffer), _PATH_MAX), _Span()
_to_ours, _to_theirs = ctypes.byref(_ours), ctypes.byref(_theirs)
_ONE, _NO_FLAGS = ctypes.c_ulong(1), ctypes.c_ulong(0)


class Unreadable(Exception):
    """The process has made its memory private."""


class Name(NamedTuple):
    """A path that a call was given."""

    text: bytes
    position: int
    """Among the call's arguments."""
    start: bytes = b""
    """The real folder at which it begins, if it is relative."""


class Request:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.id, self.tid, self.number, *self.arguments = listener.receive()

    def __getitem__(self, position: int) -> int:
        """Returns an argument that is an int."""
        return self.arguments[position] & 0xFFFFFFFF

    def let_through(self) -> None:
        self.listener.let_through(self.id)

    def answer(self, result: int = 0) -> None:
        self.listener.answer(self.id, result)

    def name(self, position: int, folder: int = _WORKING_FOLDER) -> Name:
        text = self.text(self.arguments[position])
        if not text:
            raise refusal(errno.ENOENT)
        return self.named(text, position, folder)

    def name_at(self, position: int, may_be_empty: int = False) -> Name:
        """Returns the path that follows the descriptor at `position`. An empty one names that."""
        address = self.arguments[position + 1]
        if may_be_empty and not (address and self.text(address)):
            return self.descriptor(position)._replace(position=position + 1)
        return self.name(position + 1, self[position])

    def descriptor(self, position: int) -> Name:
        """Returns a path for the file that the descriptor at `position` stands for."""
        return Name(self._link(self[position]), position)

    def named(self, text: bytes, position: int, folder: int = _WORKING_FOLDER) -> Name:
        if text.startswith(b"/"):
            return Name(text, position)
        start = self.held(folder)
        if not start.startswith(b"/"):
            raise refusal(errno.ENOTDIR)
        return Name(text, position, start)

    def held(self, descriptor: int = _WORKING_FOLDER) -> bytes:
        """Returns the real path of a descriptor of the caller's, or of its working folder."""
        try:
            return os.readlink(self._link(descriptor))
        except FileNotFoundError:
            raise refusal(errno.EBADF) from None
        except PermissionError:
            raise Unreadable from None

    def text(self, address: int) -> bytes:
        """Returns a C string. The page after its first may not exist, so that one comes alone."""
        for length in (mmap.PAGESIZE - address % mmap.PAGESIZE, _PATH_MAX):
            length = self._fill(address, length)
            if len(text := _buffer.value) < length:
                return text
        raise refusal(errno.ENAMETOOLONG)

    def read(self, address: int, length: int) -> bytes:
        return ctypes.string_at(_buffer, self._fill(address, length))

    def write(self, address: int, content: bytes) -> None:
        source = ctypes.create_string_buffer(content)
        ours, theirs = _Span(ctypes.addressof(source), len(content)), _Span(address, len(content))
        spans = ctypes.byref(ours), _ONE, ctypes.byref(theirs), _ONE
        checked(_libc.process_vm_writev(self.tid, *spans, _NO_FLAGS))

    def masked(self, mode: int) -> int:
        """Returns a mode less the caller's umask."""
        with open(f"/proc/{self.tid}/status", "rb") as status:
            return mode & ~int(status.read().partition(b"\nUmask:")[2].split(None, 1)[0], 8)

    def _link(self, descriptor: int) -> bytes:
        if descriptor == _WORKING_FOLDER:
            return b"/proc/%d/cwd" % self.tid
        return b"/proc/%d/fd/%d" % (self.tid, descriptor)

    def _fill(self, address: int, length: int) -> int:
        _theirs.start, _theirs.length = address, length
        read: int = _libc.process_vm_readv(self.tid, _to_ours, _ONE, _to_theirs, _ONE, _NO_FLAGS)
        if read < 0 and ctypes.get_errno() == errno.EPERM:
            raise Unreadable
        return checked(read)
