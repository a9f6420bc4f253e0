"""The kernel's side of isolation: a filter that stops system calls, and the end that gets them."""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

_libc = ctypes.CDLL(None, use_errno=True)

_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_NUMBER_AT, _MACHINE_AT, _ARGUMENTS_AT = 0, 4, 16  # in struct seccomp_data
_X86_64 = 0xC000003E

ALLOW, ASK_BROKER, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000

_SECCOMP, _SET_FILTER, _NO_NEW_PRIVILEGES = 317, 1, 38
# Leave speculation as it is, return a listener, and let no signal end a call that is being served.
_FILTER_FLAGS = 4 | 8 | 32

_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_GO_AHEAD = _WAKE_ON_THIS_CORE = _AT_THAT_NUMBER = 1
_AS_THE_RESULT = 2
_REQUEST = struct.Struct("QI4xi12x6Q")
_ANSWER = struct.Struct("QqiI")
_ADDITION = struct.Struct("QIIII")
_BLANK_REQUEST = bytes(_REQUEST.size)


def fail_with(error_number: int) -> int:
    """Returns the verdict that makes a call return this error, or 0, without being made."""
    return _FAIL | error_number


class Test(NamedTuple):
    """A condition on 32 bits of an argument."""

    jump: int
    offset: int
    value: int


def equals(position: int, value: int) -> list[Test]:
    """Compares the low half alone, as the kernel does for an int."""
    return [Test(_IF_EQUAL, _ARGUMENTS_AT + 8 * position, value & 0xFFFFFFFF)]


def is_exactly(position: int, value: int) -> list[Test]:
    high = Test(_IF_EQUAL, _ARGUMENTS_AT + 8 * position + 4, value >> 32)
    return [*equals(position, value), high]


def has_bit(position: int, bit: int) -> list[Test]:
    return [Test(_IF_ANY_BIT, _ARGUMENTS_AT + 8 * position, bit)]


class Rule(NamedTuple):
    call: int
    tests: list[Test]
    verdict: int


def _step(operation: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, if_true, if_false, value)


def program(rules: Iterable[Rule], newest_call: int) -> bytes:
    """Returns a filter in which the first rule that fits decides. With none, a call is allowed,
    unless it is newer than `newest_call` or has the numbering of another processor."""
    unknown = _step(_RETURN, fail_with(errno.ENOSYS))
    steps = [_step(_LOAD, _MACHINE_AT), _step(_IF_EQUAL, _X86_64, 1), unknown]
    steps += [_step(_LOAD, _NUMBER_AT), _step(_IF_ABOVE, newest_call, 0, 1), unknown]
    bodies: dict[int, list[bytes]] = {}
    for rule in rules:
        body = bodies.setdefault(rule.call, [])
        for done, test in enumerate(rule.tests, 1):
            to_next_rule = 2 * (len(rule.tests) - done) + 1
            body += [_step(_LOAD, test.offset), _step(test.jump, test.value, 0, to_next_rule)]
        body.append(_step(_RETURN, rule.verdict))
    for call, body in bodies.items():
        steps += [_step(_IF_EQUAL, call, 0, len(body) + 1), *body, _step(_RETURN, ALLOW)]
    return b"".join([*steps, _step(_RETURN, ALLOW)])


def install(steps: bytes) -> int:
    """Filter this thread and all that it starts, for good. Returns the listener's descriptor."""
    buffer = ctypes.create_string_buffer(steps)
    header = struct.pack("HP", len(steps) // 8, ctypes.addressof(buffer))
    _libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    return checked(_libc.syscall(_SECCOMP, _SET_FILTER, _FILTER_FLAGS, header))


def checked(result: int) -> int:
    """Returns the result of a C function, or raises the error that it stands for."""
    if result < 0:
        raise refusal(ctypes.get_errno())
    return result


def refusal(error_number: int) -> OSError:
    return OSError(error_number, os.strerror(error_number))


class Listener:
    """Receives the stopped calls, and ends each in one of three ways. Any of its methods raises
    FileNotFoundError if the caller was killed meanwhile."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        with suppress(OSError):  # since Linux 6.6, and it halves the time of a call
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THIS_CORE)

    def receive(self) -> tuple[int, ...]:
        """Returns the request's id, the thread, the number of the call, and its six arguments."""
        return _REQUEST.unpack(fcntl.ioctl(self.descriptor, _RECEIVE, _BLANK_REQUEST))

    def let_through(self, request: int) -> None:
        fcntl.ioctl(self.descriptor, _SEND, _ANSWER.pack(request, 0, 0, _GO_AHEAD))

    def answer(self, request: int, result: int) -> None:
        """A negative result is an error's number."""
        fcntl.ioctl(self.descriptor, _SEND, _ANSWER.pack(request, result, min(result, 0), 0))

    def answer_with_file(self, request: int, ours: int, flags: int) -> None:
        addition = _ADDITION.pack(request, _AS_THE_RESULT, ours, 0, flags & os.O_CLOEXEC)
        fcntl.ioctl(self.descriptor, _ADD_DESCRIPTOR, addition)

    def replace_file(self, request: int, theirs: int, ours: int, flags: int) -> None:
        """Make a descriptor of the caller's a copy of one of ours. The call is still to answer."""
        addition = _ADDITION.pack(request, _AT_THAT_NUMBER, ours, theirs, flags & os.O_CLOEXEC)
        fcntl.ioctl(self.descriptor, _ADD_DESCRIPTOR, addition)
