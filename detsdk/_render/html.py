"""A document as HTML for a notebook."""

from __future__ import annotations

from html import escape

from detsdk._render.document import Document, Section


def to_html(document: Document) -> str:
    """The document as one `div`."""
    tables = "".join(_table(section) for section in document.filled_sections)
    if document.next_step:
        tables += f"<p>Next: {escape(document.next_step)}</p>"
    # The classes keep a notebook from typesetting "$...$" in users' text.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{escape(document.verdict)}</strong></p>{tables}</div>"
    )


def _table(section: Section) -> str:
    cell = '<td style="text-align: left">{}</td>'
    rows = "".join(
        "<tr>" + "".join(cell.format(escape(text)) for text in row) + "</tr>"
        for row in section.rows
    )
    heading = f"<p>{escape(section.heading)}</p>" if section.heading else ""
    return f"{heading}<table>{rows}</table>"
