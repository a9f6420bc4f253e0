"""Take messages from the job's processes: one for each connection, a kind and then its content."""

import os
import socket
import struct
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from probes.watch.recorder import Recorder

Handler = Callable[[int, bytes], bytes | None]
"""Takes the sender's pid and the content, and returns the answer. The sender waits if it cares."""

_LARGEST_MESSAGE = 16_000_000
_SENDER_PATIENCE_S = 3.0
_SLOW = (b"crash", b"huge", b"trace")


class Listener:
    """Messages are handled in the order of arrival, except that slow ones get their own threads."""

    def __init__(self, channel: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(os.fsencode(channel / "socket"))
        self._socket.listen(socket.SOMAXCONN)
        self._threads: list[threading.Thread] = []

    def start(self, handlers: Mapping[str, Handler], recorder: Recorder) -> None:
        self._handlers, self._recorder = handlers, recorder
        self._run(self._accept_all)

    def stop(self) -> None:
        """Return once all that was sent so far has been dealt with."""
        self._socket.shutdown(socket.SHUT_RD)  # connections that are queued can still be accepted
        while self._threads:
            self._threads[0].join()
            self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._socket.close()

    def _run(self, work: Callable[..., None], *arguments: object) -> None:
        thread = threading.Thread(target=work, args=arguments, daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def _accept_all(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                connection.settimeout(_SENDER_PATIENCE_S)
                kind, _, content = _receive(connection).partition(b"\n")
                arguments = (connection, kind.decode(errors="replace"), content)
                if kind in _SLOW:
                    self._run(self._answer, *arguments)
                else:
                    self._answer(*arguments)

    def _answer(self, connection: socket.socket, kind: str, content: bytes) -> None:
        with connection, self._recorder.probe(f"the {kind} probe"):
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            handler = self._handlers.get(kind)
            if answer := handler and handler(struct.unpack("3i", credentials)[0], content):
                with suppress(OSError):
                    connection.sendall(answer)


def _receive(connection: socket.socket) -> bytes:
    """A sender that stalls or dies has said as much as it got out."""
    message = bytearray()
    with suppress(OSError):
        while len(message) < _LARGEST_MESSAGE and (chunk := connection.recv(1 << 16)):
            message += chunk
    return bytes(message)
