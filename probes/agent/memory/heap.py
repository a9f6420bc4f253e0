"""glibc's own counts of the memory that malloc has handed out, and of the holes between.

They cover the calls that go past memray. Those come from ctypes, so a job without it is not asked.
"""

from __future__ import annotations

import builtins
import sys
from contextlib import suppress

from .turns import between_loops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"

# Made once and kept: dropped, these would be garbage in a cycle, which a census must not leave.
_mallinfo: list[Any] = []


def _can_make_structures() -> bool:
    """From 3.14 on, ctypes imports a module of its own for the first."""
    if sys.version_info < (3, 14):
        return True
    if "ctypes._layout" not in sys.modules:
        with suppress(RuntimeError, ImportError), between_loops():
            builtins.__import__("ctypes._layout")
    return "ctypes._layout" in sys.modules


def counts() -> dict[str, int]:
    """Returns both in bytes, or nothing where they can't be known. They may wrap at 2^32."""
    ctypes = sys.modules.get("ctypes")
    if not _mallinfo and ctypes and _can_make_structures():
        # mallinfo2 came in glibc 2.33.
        for function, width in (("mallinfo2", ctypes.c_size_t), ("mallinfo", ctypes.c_uint)):
            if hasattr(ctypes.pythonapi, function):
                fields = [(name, width) for name in _FIELDS.split()]
                call = ctypes.pythonapi[function]
                call.restype = type("Counts", (ctypes.Structure,), {"_fields_": fields})
                _mallinfo.append(call)  # only now: with no `restype` it would write astray
                break
    if not _mallinfo:
        return {}
    info = _mallinfo[0]()
    return {"heap": info.hblkhd + info.uordblks, "holes": info.fordblks}


def gained_since(before: dict[str, int]) -> dict[str, int]:
    """Returns the change in each of the earlier counts."""
    now = counts()
    changes = {name: now[name] - before[name] for name in before}
    if changes and _mallinfo[0].__name__ == "mallinfo":  # right for changes under 2 GB
        return {name: (change + 2**31) % 2**32 - 2**31 for name, change in changes.items()}
    return changes
