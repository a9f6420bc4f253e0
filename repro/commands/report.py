"""`repro report`: diagnose again from stored evidence."""

import sys
from pathlib import Path

import click

from probes import folder
from probes.rules import diagnose
from repro.render import text


@click.command("report")
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
def command(directory: Path, form: str) -> None:
    """Print the diagnosis of an evidence folder, which may come from another machine."""
    report = diagnose(folder.read_evidence(directory))
    if form == "json":
        sys.stdout.buffer.write(folder.as_json(report))
    else:
        text.show(report, text.make_console(stderr=False))
