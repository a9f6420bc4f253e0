"""Tell the job's processes which paths have changed, so that they read the rest unasked.

The other half is probes/native/trial/shortcut.c. A wrong mark costs time, and a missing one shows
a process a stale file. Neither lets it write.
"""

import ctypes
import mmap
import os

from stress.isolation.seccomp import checked

_BITS = 1 << 23
_CLOSE_ON_EXEC = 1
_FNV_START, _FNV_PRIME = 0x811C9DC5, 0x01000193


class Marks:
    """A set of paths as one bit for each hash. A path stands for all below it, and with a slash
    at its end for the folder alone."""

    def __init__(self) -> None:
        # conda's Python is built without os.memfd_create.
        descriptor = checked(
            ctypes.CDLL(None, use_errno=True).memfd_create(b"marks", _CLOSE_ON_EXEC)
        )
        os.ftruncate(descriptor, _BITS // 8)
        self._bits = mmap.mmap(descriptor, 0)
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"

    def add(self, path: bytes) -> None:
        code = _FNV_START
        for byte in path:
            code = (code ^ byte) * _FNV_PRIME & 0xFFFFFFFF
        self._bits[code % _BITS // 8] |= 1 << code % 8

    def add_all(self) -> None:
        self._bits[:] = b"\xff" * len(self._bits)
