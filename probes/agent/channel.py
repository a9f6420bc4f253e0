"""Send one message to the supervisor. With the supervisor gone, a message is simply dropped."""

from __future__ import annotations

import _socket
import os

_ADDRESS = os.path.join(os.environ.get("REPRO_CHANNEL", ""), "socket")
_TOO_MANY_FILES = 24  # errno.EMFILE

# Far longer than a running supervisor needs. It matters only where that is stopped.
_PATIENCE_S = 2.0

# A process that has run out of descriptors must still be able to say so. The spare one sits just
# under the usual limit, so that the job's own get the numbers that they would have had.
_SPARE_NUMBER = 1023
_spare: list[tuple[int, os.stat_result]] = []


def keep_spare_descriptor() -> None:
    number = min(_SPARE_NUMBER, os.sysconf("SC_OPEN_MAX") - 1)
    try:
        os.fstat(number)
    except OSError:
        opened = os.open(os.path.dirname(__file__), os.O_PATH)
        if opened != number:
            os.dup2(opened, number, inheritable=False)
            os.close(opened)
        _spare.append((number, os.fstat(number)))


def _give_up_spare() -> None:
    number, identity = _spare.pop()
    if os.path.samestat(os.fstat(number), identity):  # else the job has put its own file there
        os.close(number)


def _new_socket() -> _socket.socket:
    try:
        return _socket.socket(_socket.AF_UNIX)
    except OSError as error:
        if error.errno != _TOO_MANY_FILES or not _spare:
            raise
    _give_up_spare()
    return _socket.socket(_socket.AF_UNIX)


def send(
    kind: str, content: dict[str, object], wait: bool = False, patience: float = _PATIENCE_S
) -> bytes:
    """With `wait`, hold still until the supervisor has dealt with it, and return its answer."""
    try:
        connection = _new_socket()
        try:
            connection.settimeout(patience)
            connection.connect(_ADDRESS)
            connection.sendall(f"{kind}\n{content!a}".encode(), _socket.MSG_NOSIGNAL)
            connection.shutdown(_socket.SHUT_WR)
            return connection.recv(4096) if wait else b""
        finally:
            connection.close()
    except OSError:
        return b""
