"""Have a thread make its stopped call again, with other arguments and past the filter.

Only the thread itself can change its folder, start a program or bind its socket. So we hold it
with ptrace for that one call, and then put its registers back.
"""

import ctypes
import errno
import os
import signal
import struct
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from probes.collect.linux.ptrace import ALL_THREADS, DETACH, INTERRUPT, SEIZE, ptrace
from probes.watch.job import OWN_THREAD_ONLY
from stress.isolation.request import Request
from stress.isolation.seccomp import checked

_libc = ctypes.CDLL(None)

_GET_REGISTERS, _SET_REGISTERS, _TO_NEXT_CALL = 12, 13, 24
# Mark the stops at calls, report a new program, and kill the thread if we die while we hold it.
_OPTIONS = 0x1 | 0x10 | 0x100000
_AT_CALL, _AT_INTERRUPT = signal.SIGTRAP | 0x80, signal.SIGTRAP | 128 << 8

# Positions in struct user_regs_struct.
_ARGUMENTS, _NUMBER, _STACK, _COUNT = (14, 13, 12, 7, 9, 8), 15, 19, 27
PASSWORD_POSITION = 5
"""No call that we stop has a sixth argument."""
_RED_ZONE = 128
# ERESTARTNOINTR. It is a right answer only for a thread that has a signal or a stop pending.
_RESTART = -513

# Our own stall check holds threads for a moment, and then waits for this one.
_WAIT_FOR_TRACER_S, _TRIES = 0.002, 10
_SYS_TKILL = 200

Argument = int | bytes | Sequence[int | bytes]
"""Bytes are put in the thread's memory, and so is a sequence, as an array of pointers."""


def probe(pid: int) -> None:
    """Raise OSError unless a process that waits can be held."""
    checked(ptrace(SEIZE, pid, None, None))
    ptrace(INTERRUPT, pid, None, None)
    os.waitpid(pid, ALL_THREADS)
    ptrace(DETACH, pid, None, None)


def make_call(call: Request, number: int, changed: Mapping[int, Argument]) -> bool:
    """Replace a stopped call, and wait for its end. Returns False if the thread can't be held.

    Then, or if a signal comes first, the thread makes its call again, which is stopped anew.
    """
    if is_held := _seize(call.tid):
        ptrace(INTERRUPT, call.tid, None, None)
    else:
        _libc.syscall(_SYS_TKILL, call.tid, signal.SIGURG)  # ignored, but it allows the restart
    with suppress(FileNotFoundError):  # it was killed
        call.answer(_RESTART)
    if is_held:
        _replace([call.number, *call.arguments], number, changed)
    return is_held


def _replace(stopped: list[int], number: int, changed: Mapping[int, Argument]) -> None:
    tid, stop = _wait()
    if stop == _AT_INTERRUPT:
        tid, stop = _resume(tid)
    before = (ctypes.c_uint64 * _COUNT)()
    ptrace(_GET_REGISTERS, tid, None, before)
    if stop == _AT_CALL and [before[at] for at in (_NUMBER, *_ARGUMENTS)] == stopped:
        after = type(before).from_buffer_copy(before)
        after[_NUMBER] = number
        try:
            for position, value in _placed(tid, before[_STACK] - _RED_ZONE, changed).items():
                after[_ARGUMENTS[position]] = value
        except OSError:
            after[_NUMBER] = 2**64 - 1  # no room on its stack: the call fails
        ptrace(_SET_REGISTERS, tid, None, after)
        tid, stop = _resume(tid)
        if stop == _AT_CALL:
            ptrace(_GET_REGISTERS, tid, None, after)
            for at in (_NUMBER, *_ARGUMENTS):
                after[at] = before[at]
            ptrace(_SET_REGISTERS, tid, None, after)
    # A stop that is not ours is a signal on its way, which must still arrive.
    if stop and ptrace(DETACH, tid, None, stop if stop < signal.NSIG else 0) != 0:
        _wait()  # it was killed just now, and its parent hears of that only after us


def _seize(tid: int) -> bool:
    for _ in range(_TRIES):
        if ptrace(SEIZE, tid, None, _OPTIONS) == 0:
            return True
        if ctypes.get_errno() != errno.EPERM:
            break
        time.sleep(_WAIT_FOR_TRACER_S)
    return False


def _resume(tid: int) -> tuple[int, int]:
    ptrace(_TO_NEXT_CALL, tid, None, None)
    return _wait()


def _wait() -> tuple[int, int]:
    """Returns the held thread, whose id a new program changes, and why it stopped, or 0."""
    tid, status = os.waitpid(-1, ALL_THREADS | OWN_THREAD_ONLY)
    return tid, status >> 8 if os.WIFSTOPPED(status) else 0


def _placed(tid: int, top: int, arguments: Mapping[int, Argument]) -> dict[int, int]:
    """Write the arguments that need memory below `top`, and return the value of each."""
    with open(f"/proc/{tid}/mem", "r+b", buffering=0) as memory:

        def place(argument: Argument) -> int:
            nonlocal top
            if isinstance(argument, int):
                return argument
            if not isinstance(argument, bytes):
                argument = struct.pack(f"{len(argument) + 1}Q", *map(place, argument), 0)
            top = (top - len(argument) - 1) // 8 * 8
            os.pwrite(memory.fileno(), argument + b"\0", top)
            return top

        return {position: place(argument) for position, argument in arguments.items()}
