"""Where two runs diverge, as a report gives it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

_WIDEST = 84


@dataclass(frozen=True)
class Place:
    """A line, or an operation in it, that a difference passes through."""

    file: str | None
    line: int | None
    op: str | None
    #: The line's text.
    source: str | None = None
    #: How many of its output's values differ, and of how many. None if they were not kept.
    differing: int | None = None
    total: int | None = None

    def rows(self) -> list[tuple[str, str]]:
        """Its rows in a report's table."""
        where = f"{self.file}:{self.line}" if self.file else ""
        count = None
        if self.differing is not None and self.total:
            verb = "differs" if self.differing == 1 else "differ"
            count = f"{self.differing:,} of {self.total:,} value{'s' * (self.total > 1)} {verb}"
        about = ", ".join(filter(None, (self.op, count)))
        both = "    ".join(filter(None, (self.source, about)))
        fits = len(both) <= _WIDEST or not self.source
        return [(where, both)] if fits else [(where, self.source or ""), ("", f"    {about}")]


@dataclass(frozen=True)
class Divergence:
    """The first line or operation whose inputs agree, whose output differs, and which matters."""

    #: Relative to the working directory, if it is inside. None if no line can be named.
    file: str | None
    line: int | None
    op: str | None
    cause: str
    #: A fixed word for the cause.
    kind: str
    #: The fix.
    cure: str
    source: str | None = None
    differing: int | None = None
    total: int | None = None
    #: The first optimizer step that differs.
    step: int | None = None
    rank: str | None = None
    #: "thread" or "process", if it is not in the main thread.
    inside: str | None = None
    layer: str | None = None
    #: The next lines that the difference passes through.
    path: tuple[Place, ...] = ()
    #: For `--no-lock`: the lock's controls that together make it repeat.
    controls: tuple[str, ...] = ()
    #: What differs first in that step: "data", "random", "loss", "gradients", "weights" or
    #: "buffers".
    part: str | None = None
    #: The first tensor, generator or recorded value that differs there.
    tensor: str | None = None

    def rows(self) -> Iterator[tuple[str, str]]:
        """Its rows in a report's table: the places, the cause and the fix."""
        if self.file or self.op:
            own = Place(self.file, self.line, self.op, self.source, self.differing, self.total)
            yield from own.rows()
        yield from (row for each in self.path for row in each.rows())
        inside = {"thread": "a thread", "process": "a child process"}.get(self.inside or "")
        where = [
            self.rank and f"rank {self.rank}",
            inside,
            self.layer not in (None, self.op) and f"the layer {self.layer}",
        ]
        if any(where):
            yield "in:", ", ".join(map(str, filter(None, where)))
        yield from (("cause:", self.cause), ("fix:", self.cure))
