"""Make the job's text safe to print."""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Drop terminal commands, and spell out other characters that act instead of showing."""
    bare = _ESCAPE_SEQUENCE.sub("", text)
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], bare)
