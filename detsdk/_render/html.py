"""A document as HTML for a notebook."""

from __future__ import annotations

from html import escape

from detsdk._render.document import Document, Section
from detsdk._render.text import printable


def to_html(document: Document, picture: str = "") -> str:
    """The document as one `div`, with a picture's markup after the first table."""
    cell = '<td style="text-align: left">'
    parts = [*(table(each, "p", cell) for each in document.filled_sections), next_step(document)]
    parts.insert(min(1, len(parts) - 1), picture)
    # The classes keep a notebook from typesetting "$...$" in users' text.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{escaped(document.verdict)}</strong></p>{''.join(parts)}</div>"
    )


def escaped(text: str) -> str:
    """The text, with no markup and no control characters."""
    return escape(printable(text))


def table(section: Section, heading: str = "h2", cell: str = "<td>") -> str:
    """A section as a table, with the tags to use for its heading and cells."""
    rows = ("".join(f"{cell}{escaped(text)}</td>" for text in row) for row in section.rows)
    title = f"<{heading}>{escaped(section.heading)}</{heading}>" if section.heading else ""
    return f"{title}<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def next_step(document: Document) -> str:
    """The last paragraph, if the document has a next step."""
    lines = "\n".join(map(escaped, document.commands))
    commands = f"<pre>{lines}</pre>" if lines else ""
    return f"<p>Next: {escaped(document.next_step)}</p>{commands}" if document.next_step else ""
