"""Recognise the lines by which a training job shows that it goes on."""

import re

from probes.ingest.lines import MAX_PROSE
from probes.ingest.losses import has_finite_loss

_COUNTER = re.compile(
    r"(?<![a-z])(?:epoch|step|iter(?:ation)?|batch|trial|fold|round|episode|update)s?"
    r"""['"]?[ :=#\[]{0,8}\d[\d.]*+(?! on \S+ cancelled)"""
    r"|(?<![\d/])\d+/\d+ [\[━]|(?<![\d.])\d+it \["  # progress bars
    r"|^\[\d+\]\s+\S+.{0,20}:|^\[cv .*"  # rounds of boosting, folds of a search
    # A table's row of a count and metrics. One of bare numbers may as well be data.
    r"|^(?:\||[a-z]+) +\d+(?:[ \t|]+-?\d+\.[\de+-]+){3}"
)
_FRACTION = re.compile(r"[\[ ](\d+) ?/ ?\d+[\] ]")


def step_of(text: str) -> str:
    """Returns what tells a line of progress from the next one, or "" for any other line."""
    text = text[:MAX_PROSE].lower()
    if counters := _COUNTER.findall(text):
        return " ".join(counters + _FRACTION.findall(text))
    return text if "loss" in text and has_finite_loss(text) is not None else ""
