"""disk-full and shm-exhausted: a write found no room."""

import errno
import os

from probes.analysis.wording import headline
from probes.evidence.inspection import Inspection, Volume
from probes.evidence.process import Error
from probes.registry.rule import Claim, rule
from probes.rules.errors.context import ExceptionContext
from probes.support.units import size

SHARED_MEMORY = "/dev/shm"
# A file system refuses writes a few blocks short of its end.
MIN_FREE_BYTES = 1 << 20
MORE_SHARED_MEMORY = (
    "Give it more room (docker run --shm-size, or a memory-backed volume in Kubernetes), or keep "
    "less there: fewer workers, less prefetching, smaller batches."
)
MORE_DISK = "Free some space or write elsewhere, and keep fewer checkpoints."
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@rule(ExceptionContext, 200)
def no_room(context: ExceptionContext) -> Claim | None:
    volumes = [volume for _, seen in context.inspected for volume in seen.volumes]
    if reported := context.reported("no-shared-memory"):
        shared = next((volume for volume in volumes if volume.mount == SHARED_MEMORY), None)
        claim = _at_size_limit(context, reported.error, "shm-exhausted")
        return claim or _full(reported.error, shared, "shm-exhausted")
    for error in context.causes:
        is_refused = context.errno(error) in _NO_ROOM or context.message(error, "no-space")
        may_be = error.errno in (*_NO_ROOM, errno.EFBIG) or context.message(error, "write-failed")
        if not is_refused and not may_be:
            continue
        volume = _written_to(volumes)
        cause = "shm-exhausted" if volume and volume.mount == SHARED_MEMORY else "disk-full"
        if is_refused or (volume and _is_full(volume)):
            return _full(error, volume, cause)
        if claim := _at_size_limit(context, error, cause):
            return claim
    return None


def _is_full(volume: Volume) -> bool:
    return volume.free < MIN_FREE_BYTES or volume.free_inodes == 0


def _written_to(volumes: list[Volume]) -> Volume | None:
    """Returns the file system of a file in hand, or else a full one that has a file being written.
    Any other may be full and have nothing to do with it."""
    named = [volume for volume in volumes if volume.path]
    full = list(filter(_is_full, named or [volume for volume in volumes if volume.is_written]))
    return next(iter(full or named), None)


def _full(error: Error, volume: Volume | None, cause: str) -> Claim:
    evidence = [f"It failed with {headline(error)}"]
    advice = MORE_SHARED_MEMORY if cause == "shm-exhausted" else MORE_DISK
    if volume is None:
        what = "Shared memory" if cause == "shm-exhausted" else "A file system"
        return Claim(cause, "likely", f"{what} had no room for a write.", evidence, advice)
    room = f"{size(volume.free)} of {size(volume.size)} free"
    summary = f"The file system at {volume.mount} is full, with {room}."
    if volume.path not in ("", volume.mount):
        evidence.append(f"The file was {volume.path}.")
    if error.errno == errno.EDQUOT:
        summary = f"The quota on the file system at {volume.mount} is used up."
        evidence.append(f"The file system itself has {room}.")
    elif volume.free_inodes == 0:
        summary = f"The file system at {volume.mount} can hold no more files, though it has {room}."
        advice = "Remove files that are no longer needed, or pack small ones into archives."
    elif not _is_full(volume):
        summary = f"The file system at {volume.mount} had no room for a write."
        evidence.append(f"It has {room} now: the write needed more, or space was given back since.")
    # Shared memory is given back as soon as the request fails.
    is_shown = _is_full(volume) or error.errno == errno.EDQUOT or cause == "shm-exhausted"
    facts = {"mount": volume.mount, "size": volume.size, "free": volume.free, "file": volume.path}
    return Claim(cause, "confirmed" if is_shown else "likely", summary, evidence, advice, facts)


def _at_size_limit(context: ExceptionContext, error: Error, cause: str) -> Claim | None:
    """The process's own limit on a file's size has the effect of a full disk."""
    # An exception that came as text has no inspection, but the one that passed it on has.
    seen = error.inspection or next((seen for _, seen in context.inspected), Inspection())
    limit = seen.file_size_limit
    at_limit = [file.path for file in seen.files if file.size == limit]
    is_too_large = error.errno == errno.EFBIG or os.strerror(errno.EFBIG) in error.message
    if limit is None or not (at_limit or is_too_large):
        return None
    subject = "A file of shared memory" if cause == "shm-exhausted" else "A file"
    return Claim(
        cause,
        "confirmed",
        f"{next(iter(at_limit), subject)} reached the limit of {size(limit)} on a file's size.",
        [f"It failed with {headline(error)}", "The limit is RLIMIT_FSIZE (ulimit -f)."],
        "Raise that limit, or write smaller files.",
        {"limit": limit, "file": at_limit[0] if at_limit else None},
    )
