"""`repro list`: the scripted cases."""

import click

from repro.cases.catalog import BUILT_IN, find_case


@click.command("list")
def command() -> None:
    """Name the scripted cases. Run one with `repro CASE`."""
    width = max(map(len, BUILT_IN))
    for name in BUILT_IN:
        click.echo(f"{name:{width}}  {find_case(name).case.summary}")
