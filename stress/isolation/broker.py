"""The process that serves one trial's calls. It is the supervisor's parent, since a kernel with
Yama lets only an ancestor read the job's memory."""

import errno
import os
import resource
import select
import signal
import socket
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from probes.evidence.options import COULD_NOT_START
from probes.watch.job import Confined
from stress.isolation import calls, detour, seccomp
from stress.isolation.changes import Changes, CopyFailed
from stress.isolation.request import Request, Unreadable
from stress.isolation.serving import Server, Unsupported
from stress.isolation.settings import REMOVED_FILE, TROUBLE_FILE, WRITES_FOLDER, Isolation
from stress.isolation.shortcut import Marks
from stress.isolation.view import View

_MAX_MESSAGE = 8192
_REASONS = {
    errno.EINVAL: "that needs Linux 5.19 or later",
    errno.EBUSY: "another program already filters the calls of this one, as a trial does",
}


def begin(settings: Isolation, out: Path) -> Confined:
    """Fork. The parent becomes the broker and never returns; the child gets what confines a job."""
    for_detours, for_shortcuts = int.from_bytes(os.urandom(8)), int.from_bytes(os.urandom(8))
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    marks = Marks()
    if supervisor := os.fork():
        theirs.close()
        _Broker(settings, out.resolve(), marks, for_detours).run(ours, supervisor)
    ours.close()
    os.setsid()  # out of reach of a job that signals its whole group
    steps = seccomp.program(calls.rules(for_detours, for_shortcuts), calls.NEWEST_CALL)
    variables = {"REPRO_TRIAL": f"{for_shortcuts} {marks.path}"}
    return Confined(variables, partial(_enter, theirs, steps))


def _enter(broker: socket.socket, steps: bytes, channel: Path) -> None:
    """Put the job's first process under the filter, or end it before it runs anything."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    try:
        if os.uname().machine != "x86_64":
            broker.send(b"that needs an x86-64 processor")
        else:
            hello = b"%d %s" % (os.getpid(), bytes(channel.resolve()))
            socket.send_fds(broker, [hello], [seccomp.install(steps)])
    except OSError as error:
        broker.send(_REASONS.get(error.errno or 0, f"seccomp fails ({error.strerror})").encode())
    if not broker.recv(1):
        os._exit(COULD_NOT_START)


class _Broker:
    def __init__(self, settings: Isolation, out: Path, marks: Marks, password: int) -> None:
        self._settings, self._out, self._marks = settings, out, marks
        self._view = View(bytes(out / WRITES_FOLDER))
        self._changes = Changes(self._view, marks)
        self._server = Server(self._view, self._changes, password)
        self._serving = threading.Lock()
        self._trouble = ""

    def run(self, job: socket.socket, supervisor: int) -> NoReturn:
        """Serve the job until its supervisor ends."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        os.umask(0)  # the job's own is applied to each file
        resource.setrlimit(
            resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
        )
        try:
            with job:
                self._prepare()
                self._admit(job)
        except OSError as error:
            self._trouble = f"{error.strerror}, at {os.fsdecode(error.filename or self._out)}"
        os.waitpid(supervisor, 0)
        self._serving.acquire()
        with suppress(OSError):
            if removed := self._changes.finish():
                self._leave(REMOVED_FILE, b"".join(path + b"\n" for path in removed))
        with suppress(OSError):
            self._leave(TROUBLE_FILE, os.fsencode(self._trouble))
        os._exit(0)

    def _leave(self, name: str, content: bytes) -> None:
        os.umask(0o077)
        (self._out / name).write_bytes(content)

    def _prepare(self) -> None:
        view, settings = self._view, self._settings
        os.mkdir(view.layer, 0o700)
        for folder in (str(self._out), *settings.shared):
            view.share(os.fsencode(os.path.realpath(folder)))
        for folder in settings.unlisted:
            with suppress(FileNotFoundError):  # a cluster's worker may not see it
                place = view.find(os.fsencode(folder) + b"/.", follow=True)
                self._changes.folder(place.path).is_listed = False
        for path in settings.absent:
            with suppress(FileNotFoundError):  # its folder is absent already
                self._changes.hide(view.find(os.fsencode(path), follow=False))
        for original, stand_in in settings.stand_ins:
            status = os.stat(original)
            view.stand_ins[status.st_dev, status.st_ino] = os.fsencode(stand_in)
            if status.st_nlink > 1:  # we don't know its other names
                self._marks.add_all()
            self._marks.add(os.fsencode(original))
        for path, mark in settings.watched:
            self._server.watched[view.find(os.fsencode(path), follow=True).real + b"/"] = mark
            self._marks.add(os.fsencode(path))

    def _admit(self, job: socket.socket) -> None:
        """Let the job's first process start, if we can serve it."""
        message, descriptors, _, _ = socket.recv_fds(job, _MAX_MESSAGE, 1)
        if not descriptors:
            self._trouble = message.decode()
            return
        pid, channel = message.split(b" ", 1)
        try:
            detour.probe(int(pid))
        except OSError:
            self._trouble = "that needs ptrace, which is forbidden here"
            return
        self._view.share(channel)
        listener = seccomp.Listener(descriptors[0])
        # Not the main thread, which would take the supervisor's end for that of a held thread.
        threading.Thread(target=self._serve, args=[listener], daemon=True).start()
        job.send(b"!")

    def _serve(self, listener: seccomp.Listener) -> None:
        hangup = select.poll()
        hangup.register(listener.descriptor, select.POLLHUP)
        while True:
            try:
                call = Request(listener)
            except (FileNotFoundError, InterruptedError):  # a signal took the caller away
                if hangup.poll(0):
                    return
                continue
            with self._serving:
                try:  # noqa: SIM105 (`suppress` would add a tenth to each call)
                    self._answer(call)
                except FileNotFoundError:  # the caller was killed meanwhile
                    pass

    def _answer(self, call: Request) -> None:
        try:
            calls.serve(self._server, call)
        except Unreadable:
            if calls.only_reads(call):
                call.let_through()
            else:
                self._give_up(call, errno.EACCES, "a program of the job hides its memory from us")
        except Unsupported as error:
            self._give_up(call, errno.EPERM, str(error))
        except CopyFailed as error:
            reason = f"{os.fsdecode(error.filename)} must be copied for the job to change it"
            self._give_up(call, error.errno, f"{reason}, which failed ({error.strerror})")
        except OSError as error:
            call.answer(-(error.errno or errno.EIO))
        except Exception as error:
            self._give_up(call, errno.EIO, f"a fault of ours, which you should report ({error!r})")

    def _give_up(self, call: Request, error_number: int | None, reason: str) -> None:
        self._trouble = self._trouble or reason
        call.answer(-(error_number or errno.EIO))
