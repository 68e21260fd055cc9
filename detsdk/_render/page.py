"""A report as one HTML page that needs nothing else and runs no script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from detsdk._render.document import Document, Section
from detsdk._render.html import escaped, next_step, table
from detsdk._render.plot import Plot, to_svg

_WIDTH, _LEFT, _TOP, _HEIGHT = 860, 44, 26, 130
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --soft: #8881; --bad: #d1392f; --good: #2c8a4b }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.35rem; border-left: 6px solid var(--bad); padding-left: .8rem }
h1.ok { border-color: var(--good) }
h1, h2, td { overflow-wrap: anywhere }
h2 { font-size: 1rem; margin: 1.6rem 0 .4rem }
table { border-collapse: collapse; width: 100%; margin: .4rem 0 }
td { border-top: 1px solid var(--line); padding: .3rem .8rem .3rem 0 }
td { vertical-align: top; white-space: pre-wrap }
td:first-child:not(:only-child) { width: 11rem; opacity: .75 }
td:first-child:empty, td:first-child:empty + td { border: 0; padding-top: 0 }
pre { background: var(--soft); padding: .5rem 0; margin: 0; overflow-x: auto; font-size: .85rem }
pre span { display: block; padding: 0 .8rem; width: max-content; min-width: calc(100% - 1.6rem) }
pre i { font-style: normal; opacity: .55; user-select: none }
.blamed { background: #d1392f38 } .later { background: #d1392f14 }
svg { width: 100%; height: auto; font-size: 12px } svg text { fill: currentColor }
"""


@dataclass(frozen=True)
class Figure:
    """The chart of where in a trace the events differ."""

    #: For each stretch of the trace, the share of its events that differ.
    shares: Sequence[float]
    #: Where the runs diverge, from 0 to 1.
    position: float | None
    label: str
    events: int


@dataclass(frozen=True)
class Excerpt:
    """Numbered lines of a file, with the blamed one and those that the difference reaches."""

    file: str
    lines: Sequence[tuple[int, str]]
    blamed: int | None
    later: frozenset[int]


@dataclass(frozen=True)
class Page:
    """What a page shows beyond the report's text."""

    figure: Figure | None = None
    excerpts: Sequence[Excerpt] = ()
    plot: Plot | None = None


def to_page(document: Document, page: Page, environment: Section, *, is_ok: bool) -> str:
    """The whole page, in ASCII."""
    sections = [table(each) for each in (*document.filled_sections, environment) if each.rows]
    extras = [*([_figure(page.figure)] if page.figure else []), *map(_excerpt, page.excerpts)]
    extras += [to_svg(page.plot)] if page.plot else []
    body = "\n".join([*sections[:1], *extras, *sections[1:], next_step(document)])
    verdict, kind = escaped(document.verdict), "ok" if is_ok else "failed"
    text = (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{verdict}</title><style>{_STYLE}</style></head>\n"
        f'<body><h1 class="{kind}">{verdict}</h1>\n{body}\n</body></html>'
    )
    # The terminal's encoding must not matter.
    return text.encode("ascii", "xmlcharrefreplace").decode()


def _excerpt(excerpt: Excerpt) -> str:
    def line(number: int, text: str) -> str:
        kind = "blamed" if number == excerpt.blamed else "later" if number in excerpt.later else ""
        is_after_gap = number - 1 not in dict(excerpt.lines) and number != excerpt.lines[0][0]
        gap = "<span><i>   ...</i></span>" * is_after_gap
        return f'{gap}<span class="{kind}"><i>{number:>4}  </i>{escaped(text.expandtabs(4))}</span>'

    lines = "".join(line(*each) for each in excerpt.lines)
    return f"<h2>{escaped(excerpt.file)}</h2><pre>{lines}</pre>"


def _figure(figure: Figure) -> str:
    title = "Share of the traced lines and operations whose output differs"
    return (
        f'<h2>{title}</h2><svg viewBox="0 0 {_WIDTH} {_TOP + _HEIGHT + 26}" role="img" '
        f'aria-label="{title}">'
        f"{''.join(_marks(figure))}</svg>"
    )


def _marks(figure: Figure) -> Iterator[str]:
    room, bottom = _WIDTH - _LEFT, _TOP + _HEIGHT
    for share in 0, 0.5, 1:
        y = bottom - share * _HEIGHT
        yield f'<path d="M{_LEFT} {y}H{_WIDTH}" stroke="var(--line)"/>'
        yield f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{share:.0%}</text>'
    width = room / len(figure.shares)
    for number, share in enumerate(figure.shares):
        is_before = (number + 1) / len(figure.shares) <= (figure.position or 0)
        height, colour = max(share * _HEIGHT, 3), "line" if is_before else "bad"
        fill = colour if share else "good"
        place = f'x="{_LEFT + number * width:.1f}" y="{bottom - height:.1f}"'
        yield (
            f'<rect {place} width="{width * 0.85:.1f}" height="{height:.1f}" fill="var(--{fill})"/>'
        )
    yield (
        f'<text x="{_LEFT}" y="{bottom + 18}">In the order in which they ran. Green: all '
        "agree. Grey: some differ, before the line that is blamed.</text>"
    )
    yield f'<text x="{_WIDTH}" y="{bottom + 18}" text-anchor="end">{figure.events:,}</text>'
    if figure.position is not None:
        x, is_right = _LEFT + figure.position * room, figure.position > 0.6
        yield f'<path d="M{x:.1f} 4V{bottom}" stroke="currentColor" stroke-dasharray="4 3"/>'
        yield (
            f'<text x="{x + (-6 if is_right else 6):.1f}" y="15" '
            f'text-anchor="{"end" if is_right else "start"}">'
            f"the runs diverge: {escaped(figure.label)}</text>"
        )
