"""A document as Markdown for a bug report."""

from __future__ import annotations

import re
from collections.abc import Sequence

from detsdk._render.document import Document
from detsdk._render.text import printable

_ADDRESS = re.compile(r"https?://[\w./:#?=&%+~-]+", re.ASCII)
# Also what GitHub would turn into a link, a mention, an emoji or a formula.
_MARKUP = re.compile(r"[\\`*_\[\]|~#$@!]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def to_markdown(document: Document) -> str:
    """The document, with a table for each section."""
    blocks = [f"**{escaped(document.verdict)}**"]
    for section in document.filled_sections:
        columns = len(section.rows[0])
        table = ["|" + " |" * columns, "|" + "---|" * columns, *map(_row, section.rows)]
        blocks += [f"### {escaped(section.heading)}"] * bool(section.heading) + ["\n".join(table)]
    if document.next_step:
        blocks.append(f"Next: {escaped(document.next_step)}")
    if document.commands:
        blocks.append("\n".join(f"    {printable(each)}" for each in document.commands))
    return "\n\n".join(blocks)


def escaped(text: str) -> str:
    """The text, with nothing in it that Markdown or GitHub would act on."""
    plain = _MARKUP.sub(r"\\\g<0>", printable(text))
    return plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _row(cells: Sequence[str]) -> str:
    is_source = cells[0] == "source" and _ADDRESS.fullmatch(cells[-1])
    shown = [cells[0], f"<{cells[-1]}>"] if is_source else map(escaped, cells)
    return f"| {' | '.join(shown)} |"
