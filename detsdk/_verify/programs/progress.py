"""Taking progress bars out of a line of output."""

from __future__ import annotations

import re
from collections.abc import Iterator

PROGRESS = "progress bars"
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")
_TQDM = re.compile(r".*?(?:\d+%\|[^|]*\|.*?|\d\w* )\[[\d:]+(?:<[\d:?]+)?, [^\]]*\]")
_KERAS = re.compile(r"\s*(?:\d+/\d+ +(?:━{5}|\[[=>.]{10,}\] - )|\d+/Unknown)")
_RICH = re.compile(r"[━╸╺]{5}.*(?:\d%|\d/\d).*(?:\d:\d\d|-:--)")
_LONGEST_BAR = 2000


def without_progress(line: str) -> Iterator[str]:
    """What is left of each stretch between carriage returns."""
    for part in line.split("\r"):
        plain = _ESCAPES.sub("", part) if "\x1b" in part or "\x08" in part else part
        if len(plain) < _LONGEST_BAR:
            if _KERAS.match(plain) or _RICH.search(plain):
                continue
            if "]" in plain and (bar := _TQDM.match(plain)):
                part = plain = plain[bar.end() :].lstrip()
        if plain.strip():
            yield part
