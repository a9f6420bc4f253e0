"""`repro doctor`: which probes work here."""

import shutil
import tempfile
from pathlib import Path

import click

from probes.doctor import Check, checks
from probes.support.errors import UserError
from repro.render.plain import printable
from stress.running import Trial, perform


@click.command("doctor")
def command() -> None:
    """Try each probe on a small job, and say how to enable those that don't work.

    The exit status is 1 only if crashes can't be captured at all.
    """
    found = list(checks())
    found.append(_isolation())
    has_micromamba = shutil.which("micromamba") is not None
    found.append(Check("BLAS vendors for `repro matrix`", has_micromamba, "Install micromamba."))
    for probe, works, remedy in found:
        click.echo(
            f"works        {probe}" if works else f"unavailable  {probe}. {printable(remedy)}"
        )
    if not found[0].works:
        raise SystemExit(1)


def _isolation() -> Check:
    remedy = ""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            perform(Trial(name="", command=("true",)), Path(scratch))
        except UserError as error:
            remedy = f"Here {error}."
    return Check("trials that change no file", not remedy, remedy)
