"""Which of a process's pages are its alone, and no longer shared with a fork."""

import os
from contextlib import suppress

from probes.collect.linux import procfs

# An entry of /proc/PID/pagemap. Its bit 56, the lowest of the last byte, marks an exclusive page.
_ENTRY_BYTES = 8
_LAST_BYTE = slice(_ENTRY_BYTES - 1, None, _ENTRY_BYTES)
# Reading the entries of more address space than this would take seconds.
_MAX_BYTES = 32 << 30


class PageOwners:
    """A snapshot, which is empty where the kernel does not tell."""

    def __init__(self, pid: int) -> None:
        self._flags: dict[range, bytes] = {}
        budget = _MAX_BYTES
        with suppress(OSError), open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
            for mapping in procfs.maps(pid):
                length = mapping.end - mapping.start
                if mapping.permissions != "rw-p" or mapping.inode or length > budget:
                    continue
                budget -= length
                first, count = mapping.start // procfs.PAGE, length // procfs.PAGE
                entries = os.pread(pagemap.fileno(), count * _ENTRY_BYTES, first * _ENTRY_BYTES)
                flags = entries[_LAST_BYTE]
                self._flags[range(first, first + len(flags))] = flags

    def _is_exclusive(self, address: int) -> bool | None:
        page = address // procfs.PAGE
        for pages, flags in self._flags.items():
            if page in pages:
                return bool(flags[page - pages.start] & 1)
        return None

    def copied_since(self, earlier: "PageOwners", address: int) -> bool:
        return earlier._is_exclusive(address) is False and bool(self._is_exclusive(address))
