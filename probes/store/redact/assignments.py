"""Find the secrets in free text by the name that stands before them."""

import re
from collections.abc import Iterator

from probes.store.redact.mask import Span
from probes.store.redact.names import MIN_SECRET_LENGTH, STEMS, is_secret, looks_random, strength_of

# Only so much of a name and of a value is judged, which keeps the time linear on any input.
MAX_NAME_LENGTH = 64
MAX_JUDGED_LENGTH = 64
# A table's column is no wider.
MAX_GAP_LENGTH = 200

_NAME_END = re.compile(rf"(?:{STEMS})[\w.-]{{0,{MAX_NAME_LENGTH}}}+")
# Matched against the reversed text. A name may have a space in it, as "api key" has.
_NAME_START_REVERSED = re.compile(r" (?:ipa|ssecca|terces)|[\w.-]*")
# All that may stand between a name and its value: space, punctuation, the lines of a table, and a
# few words that lead to a value. What opens a value is left to it.
_OPENS_VALUE = r"""\\*+['"](?![\s,:=\])}|│])|--?[A-Za-z]|[$%<\[{]\w|[$<][{/|]"""
_ANNOTATION = r"(?:str|bytes|None)(?= )|Optional\[\w+\]"
_LEADS_ON = rf"""['"]?\b(?i:value|default)\b['"]?(?= *[:=>])|(?<= )(?:is(?= )|{_ANNOTATION})"""
_GAP = re.compile(
    rf"""(?:\\*+['"](?!\w))?(?:{_LEADS_ON}|(?!{_OPENS_VALUE})\W){{0,{MAX_GAP_LENGTH}}}+"""
)
# A value may begin with punctuation, which a plain assignment leaves no doubt about.
_ASSIGNS = re.compile(
    r"""\\*+['"]?\]?[ \t]*+(?:[=!:]=|=>|[=:](?!:))[ \t]*+"""
    rf"(?![|>][-+]?\s|\s|{_ANNOTATION})"
)
# These tie a value to the name almost as firmly: a cell's edge, a leader, a pair, a block or
# a list in YAML.
_TIES = re.compile(r"""[=|│┃║>\t]|\.\.|['"], *+\Z|(?i:value)|\A:\s+- \Z""")
_VALUE = re.compile(
    # Quotes are escaped where JSON is nested in JSON, and the closing one may be cut off.
    r"""[bfru]{0,2}(?P<quote>\\{0,7}['"])(?P=quote){0,2}?(?!(?P=quote))"""
    r"""(?P<quoted>(?:(?!(?P=quote))(?:\\.|.))*+)"""
    # A bare value ends at a space, or at the next `&name=`.
    r"""|(?P<bare>(?:[^\s'"&,;]++|[&,;](?![\w.-]{1,64}=))++)"""
)
_COOKIES = re.compile(r"(?P<bare>(?:[^\s;'\\]++;? ?)++)")
_SCHEME = re.compile(r"(?i:bearer|basic|token|digest|negotiate) +")
# As in "InvalidToken: Signature has expired".
_SENTENCE = re.compile(r"(?:[A-Z][a-z]{0,11}|[a-z]{1,8})(?: [a-z]{1,12}\b(?![=:])){2}")


def secret_values(text: str) -> Iterator[Span]:
    """Yields the next value after each secret name, whatever stands between the two."""
    lowered = text.encode("ascii", "replace").decode().lower()  # which keeps every offset
    position = 0
    while stem := _NAME_END.search(lowered, position):
        before = lowered[max(stem.start() - MAX_NAME_LENGTH, 0) : stem.start()]
        start = _NAME_START_REVERSED.match(before[::-1])
        name = text[stem.start() - (start.end() if start else 0) : stem.end()]
        position = stem.end()
        if strength_of(name) and (span := _value_of(name, text, position)):
            yield span
            position = span[1]


def _value_of(name: str, text: str, name_end: int) -> Span | None:
    assigns = _ASSIGNS.match(text, name_end)
    separator = assigns or _GAP.match(text, name_end)
    if not separator or not separator[0]:
        return None
    start = separator.end()
    if scheme := _SCHEME.match(text, start):
        start = scheme.end()
    judged = _VALUE.match(text, start, start + MAX_JUDGED_LENGTH)
    if not judged or not is_secret(name, text[slice(*_span_of(judged))]):
        return None
    if not assigns and not _belongs_to(name, separator[0], text[slice(*_span_of(judged))]):
        return None
    if ":" in separator[0] and "pass" not in name.lower() and _SENTENCE.match(text, start):
        return None
    is_header = judged["bare"] and "cookie" in name.lower()
    return _span_of((_COOKIES if is_header else _VALUE).match(text, start) or judged)


def _belongs_to(name: str, gap: str, value: str) -> bool:
    """Whether what follows a name with no plain assignment is its value, and not the next word."""
    if name.startswith("-") and re.fullmatch(r"""[ \t]+|\\*['"], *""", gap):
        return not value.startswith("-")
    if value.startswith(("/", "-")) or "=" in value.rstrip("=") or value.endswith(":"):
        return False  # a path, an option or the next name
    if looks_random(value):
        return True
    is_mixed = bool(re.search(r"[A-Za-z]", value) and re.search(r"\d", value))
    is_tied = bool(_TIES.search(gap))
    if strength_of(name) == "certain":
        return is_tied or (is_mixed and len(value) >= MIN_SECRET_LENGTH)
    return is_tied and is_mixed


def _span_of(value: re.Match[str]) -> Span:
    """Returns a value's place without its quotes, its scheme and the punctuation after it."""
    if value["bare"]:
        return value.start(), value.start() + len(value["bare"].rstrip(",;.)]}\\ "))
    scheme = _SCHEME.match(value["quoted"])
    return value.start("quoted") + (scheme.end() if scheme else 0), value.end("quoted")
