"""Taking progress bars out of a line of output."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

PROGRESS = "progress bars"
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")
_TQDM = re.compile(r".*?(?:\d+%\|[^|]*\|.*?|\d\w* )\[[\d:]+(?:<[\d:?]+)?, [^\]]*\]")
_KERAS = re.compile(r"\s*(?:\d+/\d+ +(?:━{5}|\[[=>.]{10,}\] - )|\d+/Unknown)")
_RICH = re.compile(r"[━╸╺]{5}.*(?:\d%|\d/\d).*(?:\d:\d\d|-:--)")
_LONGEST_BAR = 2000
_INDENT = " " * 20  # rich wraps a bar's metrics within their column


def without_progress(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """What is left of each stretch between carriage returns, with its line's number."""
    is_after_bar = False
    for number, line in enumerate(lines, 1):
        for part in line.split("\r"):
            plain = _ESCAPES.sub("", part) if "\x1b" in part or "\x08" in part else part
            is_short = len(plain) < _LONGEST_BAR
            is_wrapped = is_after_bar and plain.startswith(_INDENT)
            is_after_bar = is_wrapped or bool(is_short and _RICH.search(plain))
            if is_after_bar or _KERAS.match(plain):
                continue
            if is_short and "]" in plain and (bar := _TQDM.match(plain)):
                part = plain = plain[bar.end() :].lstrip()
            if plain.strip():
                yield number, part
