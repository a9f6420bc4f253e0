"""`repro doctor`: which probes work here."""

import shutil

import click

from probes.doctor import Check, checks
from repro.render.plain import printable


@click.command("doctor")
def command() -> None:
    """Try each probe on a small job, and say how to enable those that don't work.

    The exit status is 1 only if crashes can't be captured at all.
    """
    found = list(checks())
    has_micromamba = shutil.which("micromamba") is not None
    found.append(Check("BLAS vendors for `repro matrix`", has_micromamba, "Install micromamba."))
    for probe, works, remedy in found:
        click.echo(
            f"works        {probe}" if works else f"unavailable  {probe}. {printable(remedy)}"
        )
    if not found[0].works:
        raise SystemExit(1)
