"""A document as text for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from detsdk._render.document import Document

_WIDTH = 100
_NARROWEST_LAST_COLUMN = 45
_WIDEST_ALIGNED_CELL = 40


def printable(text: str) -> str:
    """The text, escaped so that it cannot move the cursor, change colours or forge a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def to_text(document: Document) -> str:
    """The document, with its tables aligned and wrapped."""
    lines = [printable(document.verdict)]
    for section in document.filled_sections:
        lines += ["", printable(section.heading)] if section.heading else [""]
        lines += _table([[printable(cell) for cell in row] for row in section.rows])
    if document.next_step:
        lines += ["", f"Next: {printable(document.next_step)}"]
    return "\n".join([*lines, *(f"  {printable(each)}" for each in document.commands)])


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST_ALIGNED_CELL), default=0)
        for column in zip(*rows)
    ]
    for *first, last in rows:
        start = "  " + "".join(f"{cell.ljust(width)}  " for cell, width in zip(first, widths))
        room = max(_WIDTH - len(start), _NARROWEST_LAST_COLUMN)
        pieces = textwrap.wrap(last, room, break_long_words=False, break_on_hyphens=False)
        yield (start + f"\n{' ' * len(start)}".join(pieces)).rstrip()
