"""The kernel's own log, as dmesg and journalctl print it."""

from probes.registry.pack import Pack
from probes.registry.phrase import Phrase

_PROCESS = r"(?P<program>[^\s\[\]]{0,15})\[(?P<pid>\d{1,9})\]"

PACK = Pack(
    phrases=(
        Phrase(
            "oom-kill",
            r"ut of memory(?: \(\w+\))?: Kill(?:ed)? process (?P<pid>\d{1,9}) \("
            r"(?P<program>[^)]*)\)",
            "fatal",
        ),
        Phrase(
            "signal",
            rf"{_PROCESS}: (?P<signal>segfault) at (?P<address>[\da-f]+) ip .* error \w+"
            r"(?: in (?P<library>[^\s\[]+))?",
            "fatal",
        ),
        Phrase(
            "signal",
            rf"traps: .*?{_PROCESS} (?:trap )?(?P<signal>divide error|invalid "
            r"opcode|general protection)"
            r"(?:.* in (?P<library>[^\s\[]+))?",
            "fatal",
        ),
    )
)
