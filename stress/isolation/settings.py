"""What a search asks of a trial's isolation, and what that leaves in the trial's folder."""

import shutil
from pathlib import Path

from msgspec import Struct

from probes.support.errors import UserError
from probes.watch.job import Confined

WRITES_FOLDER = "writes"
REMOVED_FILE = "removed.txt"
TROUBLE_FILE = ".trouble"
"""The broker's last act is to write this: what it could not do for the job, or nothing."""


class CannotIsolate(UserError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"trials can't be kept from changing your files: {reason}. To run them all the same, "
            "add --in-place, once all that the job writes or removes is safe to lose"
        )


class Isolation(Struct, frozen=True, kw_only=True):
    """Every path is absolute."""

    stand_ins: tuple[tuple[str, str], ...] = ()
    """Files of the user's, each with the file that the trial finds in its place."""
    absent: tuple[str, ...] = ()
    """Files and folders that the trial does not find."""
    watched: tuple[tuple[str, str], ...] = ()
    """Files and folders, each with a file to create once the trial opens it."""
    shared: tuple[str, ...] = ()
    """Folders of ours in which the trial really writes."""
    unlisted: tuple[str, ...] = ()
    """Folders of ours that look empty, since they change from one trial to the next."""

    def begin(self, out: Path) -> Confined:
        """See `probes.watch.launch.Confinement`."""
        from stress.isolation import broker

        return broker.begin(self, out)


def check_held(out: Path, has_failed: bool) -> None:
    """Raise CannotIsolate if a trial that has ended may have failed through its isolation."""
    try:
        trouble = (out / TROUBLE_FILE).read_text(errors="replace")
    except FileNotFoundError:
        raise UserError(
            "the process that isolates a trial was killed, or its disk is full. Your files are "
            "unchanged: run the same command with the same --out to resume"
        ) from None
    (out / TROUBLE_FILE).unlink()
    if trouble and has_failed:
        raise CannotIsolate(trouble)


def drop_writes(out: Path) -> None:
    shutil.rmtree(out / WRITES_FOLDER, ignore_errors=True)
    (out / REMOVED_FILE).unlink(missing_ok=True)
