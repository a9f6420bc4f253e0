"""A close look at a job that has shown no progress."""

from typing import Literal

from msgspec import Struct

from probes.evidence.crash import Array
from probes.evidence.process import Blas, MemoryState, Process, Thread
from probes.report import Place


class Channel(Struct, omit_defaults=True):
    """An open pipe, socket, terminal or the like."""

    fd: int
    target: str
    """As /proc shows it, such as "pipe:[1234]". Both ends of a pipe share it."""
    readable: bool
    writable: bool
    queued: int = 0
    capacity: int = 0
    peer: str = ""
    """The target of a socket's other end, if that is on this machine."""
    outside: bool = False
    """The job was handed it, or a process that is not of the job holds it too."""


class Call(Struct, omit_defaults=True):
    """The system call in which a thread sleeps."""

    kind: Literal["futex", "read", "write", "poll", "sleep", "child", "accept", "signal", "other"]
    name: str
    timed: bool = False
    fds: list[int] = []
    child: int = 0
    shared: str = ""
    """Names the futex word alike in every process, if it lies in shared memory."""


class Lock(Struct):
    """A lock that a frame's source names. `identity` is equal for the same lock, job-wide."""

    identity: str
    name: str
    place: Place
    reentrant: bool


class Activity(Struct, omit_defaults=True):
    """One thread, over the length of a look."""

    stack: Thread
    state: str
    cpu: float = 0.0
    """Its share of one core."""
    wakeups: int = 0
    call: Call | None = None
    samples: int = 0
    states: int = 0
    """How many different sets of register values the samples of a running thread showed."""
    moved: bool = False
    """Its Python stack was another at the end of the look."""
    wants: Lock | None = None
    holds: list[Lock] = []
    awaits: int = 0
    """The thread or process that it joins."""
    polls: bool = False
    """It stands in a `while` loop that does nothing but wait."""
    arrays: list[Array] = []
    callers: list[str] = []
    """Functions with a return address on the stack, innermost first."""


class MemoryChange(Struct):
    """Whether a busy process altered its memory."""

    compared: int
    resident: int
    changed: int
    """Bytes of the compared blocks that differed at the end."""
    most_values: int
    """The most different values that any one changing word took."""


class ProcessLook(Struct, omit_defaults=True):
    process: Process
    forked: bool
    """It came from fork, and has not called exec since."""
    threads: list[Activity]
    channels: list[Channel] = []
    transferred: int = 0
    """Bytes read and written during the look."""
    memory: MemoryState | None = None
    change: MemoryChange | None = None
    alarm: bool = False
    """It has a handler for SIGALRM or a POSIX timer, which may end any wait."""
    blas: list[Blas] = []


class Look(Struct, omit_defaults=True):
    time: float
    seconds: float
    quiet: float
    """For how long before the look the job had shown no progress."""
    processes: list[ProcessLook]
    talking: bool = False
    """The job was idle, but still printed."""
    resumed: float | None = None
    """When progress was seen again."""
