"""Stop threads for a moment with ptrace, in a way that the job can't tell.

No signal is sent, so a parent sees no stop, and if we die meanwhile the threads run on.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from probes.collect.linux import procfs, syscalls

SEIZE, INTERRUPT, _GET_REGISTERS, _SET_REGISTER, DETACH = 0x4206, 0x4207, 0x4204, 6, 17
_GENERAL, _FLOATING = 1, 2
ALL_THREADS = 0x40000000  # __WALL
# The kernel's ERESTARTNOHAND: make the call again, unless a signal handler runs first.
_RESTART = 514
# PIPE_BUF. A longer write that blocks may have written a part, and a stop makes it return that.
_MAX_ATOMIC_WRITE = 4096


class _Layout(NamedTuple):
    """Where things lie among the general registers, and the vectors among the floating ones."""

    pc: int
    call: int | None
    result: int
    vectors: slice


_LAYOUTS = {
    "x86_64": _Layout(pc=16, call=15, result=10, vectors=slice(160, 416)),
    "aarch64": _Layout(pc=32, call=None, result=0, vectors=slice(0, 512)),
}
_LAYOUT = _LAYOUTS.get(os.uname().machine)

ptrace = ctypes.CDLL(None, use_errno=True).ptrace
ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
ptrace.restype = ctypes.c_long


class RegisterSample(NamedTuple):
    pc: int
    call: int | None
    general: tuple[int, ...]
    vector: bytes


def sample_registers(tid: int) -> RegisterSample | None:
    """Returns None for a thread that is out of reach just now, and raises PermissionError where
    ptrace is denied."""
    with _stopped_thread(tid) as is_stopped:
        return _registers(tid) if is_stopped else None


@contextmanager
def stopped(pid: int) -> Iterator[set[int]]:
    """Hold every thread of a process. Raises PermissionError where ptrace is denied.

    A wait that the stop interrupts begins again, with its whole timeout. Add to the yielded set
    the threads that retry by themselves, since those know how much time they have left.
    """
    seen: set[int] = set()
    self_retrying: set[int] = set()
    with ExitStack() as stops:
        # A thread that still runs may start another.
        while new := [tid for tid in procfs.numbers_in(f"{pid}/task") if tid not in seen]:
            seen.update(new)
            for tid in new:
                stops.enter_context(_stopped_thread(tid, self_retrying))
        yield self_retrying


def is_amid_long_write(pid: int) -> bool:
    """Whether a stop would cut a write short, which few callers expect."""
    for tid in procfs.numbers_in(f"{pid}/task"):
        number, *arguments = procfs.read(f"{pid}/task/{tid}/syscall").split() or [""]
        name = syscalls.call_name(int(number)) if number.isdigit() else ""
        is_long = name in ("write", "sendto") and int(arguments[2], 16) > _MAX_ATOMIC_WRITE
        if is_long or name in ("writev", "sendmsg"):
            return True
    return False


@contextmanager
def _stopped_thread(tid: int, self_retrying: Container[int] = ()) -> Iterator[bool]:
    """Yields whether the thread is held."""
    if ptrace(SEIZE, tid, None, None) != 0:
        # A thread that is just ending refuses too, and so does one that another tracer holds.
        number, status = ctypes.get_errno(), procfs.fields(f"{tid}/status")
        if "VmSize" in status and not status.get("TracerPid"):
            raise PermissionError(number, os.strerror(number))
        yield False
        return
    ptrace(INTERRUPT, tid, None, None)
    # Left unreaped, a stop for a signal still delivers that signal if we die.
    stop = os.waitid(os.P_PID, tid, os.WSTOPPED | os.WEXITED | os.WNOWAIT | ALL_THREADS)
    assert stop
    if is_interrupted := _is_interrupted(tid):
        _set_result(tid, _RESTART)
    try:
        yield stop.si_code == os.CLD_TRAPPED
    finally:
        if is_interrupted and tid in self_retrying:
            _set_result(tid, errno.EINTR)
        # A stop that is not ours is a signal on its way, which must still arrive.
        if ptrace(DETACH, tid, None, 0 if stop.si_status >> 8 else stop.si_status) != 0:
            os.waitpid(tid, os.WNOHANG | ALL_THREADS)  # it has ended, and only we can reap it


def _is_interrupted(tid: int) -> bool:
    """Any stop makes epoll_wait, sigtimedwait, semop and sockets with timeouts fail."""
    registers = _registers(tid)
    if not _LAYOUT or not registers or registers.call is None:
        return False
    can_repeat = syscalls.call_name(registers.call) != "close"
    return can_repeat and registers.general[_LAYOUT.result] == -errno.EINTR


def _set_result(tid: int, error_number: int) -> None:
    assert _LAYOUT
    ptrace(_SET_REGISTER, tid, 8 * _LAYOUT.result, -error_number)


def _registers(tid: int) -> RegisterSample | None:
    general = _register_set(tid, _GENERAL)
    words = struct.unpack(f"{len(general) // 8}q", general)
    if not _LAYOUT or len(words) <= _LAYOUT.pc:
        return None
    call = words[_LAYOUT.call] if _LAYOUT.call and words[_LAYOUT.call] >= 0 else None
    vector = _register_set(tid, _FLOATING)[_LAYOUT.vectors]
    return RegisterSample(words[_LAYOUT.pc], call, words[: _LAYOUT.pc], vector)


def _register_set(tid: int, which: int) -> bytes:
    buffer = ctypes.create_string_buffer(1024)
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer))
    is_read = ptrace(_GET_REGISTERS, tid, which, ctypes.addressof(vector)) == 0
    return buffer.raw[: vector[1]] if is_read else b""
