"""Change the command line that `ps`, `pgrep -f` and `pkill -f` see for this process."""

from contextlib import suppress

from probes.collect.linux import procfs

# The arguments' start and end, among the fields that follow the name in /proc/PID/stat.
_ARGUMENTS = slice(45, 47)


def set_title(title: str) -> None:
    """Overwrites the process's arguments, of which Python has its own copy. Does nothing where the
    kernel does not allow that."""
    with suppress(OSError, ValueError), open("/proc/self/mem", "r+b", buffering=0) as memory:
        start, end = map(int, procfs.read("self/stat").rpartition(") ")[2].split()[_ARGUMENTS])
        if end - start > len(title):
            memory.seek(start)
            memory.write(title.encode().ljust(end - start, b"\0"))
