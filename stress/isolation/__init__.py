"""Let a trial read the user's files and change none.

The kernel stops each system call of the job that names a file, and hands it to a broker process.
The broker lets a read of an unchanged file go ahead, and applies every change to a folder of the
trial's own, which later calls then see. A call that it does not know fails. This needs no
privilege and no namespace, and holds for any program, whatever it is linked against.

    seccomp   the kernel's side: the filter, and the broker's end of it
    calls     which system calls there are, and what their arguments mean
    request   one stopped call
    serving   what the broker does for each
    view      where a path leads, after the trial's changes
    changes   how a change is recorded
    listings  what a changed folder holds
    detour    having the job itself make a call, on another path
    shortcut  how most reads avoid the broker
    broker    the process
"""

from stress.isolation.settings import CannotIsolate, Isolation, check_held, drop_writes

__all__ = ["CannotIsolate", "Isolation", "check_held", "drop_writes"]
