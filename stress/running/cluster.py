"""Trials on an existing Dask cluster. A worker that does not see --out sends the evidence back."""

import contextlib
import io
import shutil
import socket
import tempfile
import uuid
import zipfile
from collections import Counter
from concurrent.futures import CancelledError, Future
from pathlib import Path
from threading import Event
from typing import Any

from probes.store.folder import make_private
from probes.store.redact import redact
from probes.support.errors import CannotRunHere, UserError
from stress.isolation import drop_writes
from stress.running.trial import Trial, perform
from stress.running.workers import Host, usable_memory

# A scheduler that is up answers at once. Dask would go on trying for 30 s.
CONNECT_TIMEOUT_S = 10

_Shipped = tuple[str | None, bytes]

# On a worker: the flag that ends the trials of each search. Dask can't interrupt a running task.
_cancellations: dict[str, Event] = {}


class ClusterWorkers:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise CannotRunHere(
                "--cluster needs Dask: install train-repro with its `cluster` extra"
            ) from None
        self._search = uuid.uuid4().hex
        self._lost = (distributed.KilledWorker, CancelledError, OSError)
        try:
            self._client: Any = distributed.Client(
                address, timeout=CONNECT_TIMEOUT_S, set_as_default=False
            )
        except (OSError, ValueError):
            raise UserError(
                f"no Dask scheduler answers at {redact(address)}: "
                "give --cluster the address of a running one, such as tcp://HOST:8786"
            ) from None
        try:
            self.hosts = self._survey()
        except BaseException:
            self._client.close()
            raise
        # Dask would otherwise run trials with equal arguments once and share the result.
        self._executor = self._client.get_executor(pure=False)

    def submit(self, trial: Trial, out: Path) -> Future[_Shipped]:
        try:
            future: Future[_Shipped] = self._executor.submit(
                _perform_there, trial, self._search, out.absolute()
            )
        except self._lost as error:
            raise _gone(error) from None
        return future

    def collect(self, future: Future[_Shipped], out: Path) -> str | None:
        try:
            provider, packed = future.result()
        except self._lost as error:
            raise _gone(error) from None
        if packed:
            with zipfile.ZipFile(io.BytesIO(packed)) as archive:
                archive.extractall(out)
            make_private(out)
        return provider

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(OSError):
                self._client.run(_cancel, self._search, on_error="ignore")
        self._client.close()

    def _survey(self) -> list[Host]:
        threads = self._client.nthreads()
        if not threads:
            raise CannotRunHere("The Dask cluster has no workers: start some, then run again")
        try:
            answers = self._client.run(_describe_host)
        except ImportError as error:
            raise CannotRunHere(
                f"A Dask worker can't run trials ({error}): install train-repro on every worker"
            ) from None
        slots: Counter[str] = Counter()
        for worker, (name, _) in answers.items():
            slots[name] += threads.get(worker, 1)
        return [Host(memory, slots[name]) for name, memory in dict(answers.values()).items()]


def _gone(error: BaseException) -> UserError:
    return UserError(
        f"the Dask cluster lost a trial for good ({type(error).__name__}): "
        "check the cluster, then run the same command with the same --out to resume"
    )


def _describe_host() -> tuple[str, int]:
    return socket.gethostname(), usable_memory()


def _cancel(search: str) -> None:
    _cancellations.setdefault(search, Event()).set()


def _perform_there(trial: Trial, search: str, home: Path) -> _Shipped:
    """`home` is the trial's folder as the search sees it."""
    if trial.cwd and not Path(trial.cwd).is_dir():
        raise UserError(
            f"the worker on {socket.gethostname()} has no folder {trial.cwd}: "
            "run from a folder that every worker sees at the same path"
        )
    packed = io.BytesIO()
    cancel = _cancellations.setdefault(search, Event())
    if home.parents[1].is_dir():  # this worker shares it, so the trial's writes can stay there
        attempt = home.with_name(f"{home.name}-{uuid.uuid4().hex[:8]}")  # Dask may try it again
        provider = perform(trial, attempt, cancel)
        shutil.rmtree(home, ignore_errors=True)
        attempt.rename(home)
        return provider, b""
    with tempfile.TemporaryDirectory(prefix="repro-") as out:
        provider = perform(trial, Path(out), cancel)
        drop_writes(Path(out))
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in Path(out).rglob("*"):
                archive.write(path, path.relative_to(out))
    return provider, packed.getvalue()
