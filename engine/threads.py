"""Running a stream of jobs on worker threads."""

import threading
from collections.abc import Callable, Iterable
from queue import Queue
from typing import Generic, TypeVar

Job = TypeVar("Job")

# Jobs handed out and not yet reported, for each worker. Enough that none goes idle while the
# reading thread waits for a core, and the only buffer between the corpus and the model.
JOBS_PER_WORKER = 4


class Crew(Generic[Job]):
    """The calling thread reads the jobs, so a corpus needs no thread safety and Ctrl-C lands."""

    def __init__(self, work: Callable[[Job], None], workers: int) -> None:
        self.work, self.workers = work, workers
        self.jobs: Queue[Job | None] = Queue()
        self.reports: Queue[str] = Queue()
        self.stop = threading.Event()
        self.errors: list[BaseException] = []

    def run(self, jobs: Iterable[Job]) -> None:
        """Returns or raises only when every worker has ended. Raises a worker's exception."""
        threads = []
        try:
            for number in range(self.workers):
                threads.append(threading.Thread(target=self.worker, name=f"engine-{number}"))
                threads[-1].start()
            self.feed(jobs)
        finally:
            self.stop.set()
            self.dismiss()
            for thread in threads:
                if thread.is_alive():
                    thread.join()
        if self.errors:
            raise self.errors[0]

    def feed(self, jobs: Iterable[Job]) -> None:
        for handed_out, job in enumerate(jobs):
            if handed_out >= JOBS_PER_WORKER * self.workers and self.reports.get() == "ended":
                return  # Only a failure ends a worker this early.
            self.jobs.put(job)
        self.dismiss()
        running = self.workers
        while running:
            running -= self.reports.get() == "ended"

    def dismiss(self) -> None:
        for _ in range(self.workers):
            self.jobs.put(None)

    def worker(self) -> None:
        try:
            self.take_jobs()
        except BaseException as error:
            self.errors.append(error)
            self.stop.set()
        finally:
            self.reports.put("ended")

    def take_jobs(self) -> None:
        while (job := self.jobs.get()) is not None and not self.stop.is_set():
            self.work(job)
            self.reports.put("done")
