"""Renderers: they format a report, and decide nothing."""

from pathlib import Path


def write_shareable(out: Path) -> None:
    """Write report.md and report.html into an evidence folder."""
