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
class LayerError:
    """A layer in which two ways of computing a model part. An error is |a - b| / |b|."""

    #: In the function, and in what it is compared with. Fused layers are joined by " + ".
    layer: str
    reference_layer: str
    #: On the same inputs. None if only one of the two gives a NaN or an infinity.
    added: float | None
    #: What its inputs differ by already.
    handed: float | None
    #: The most that rounding would add, and the type whose rounding that is.
    limit: float
    precision: str

    def in_words(self) -> str:
        """Its errors."""
        added, handed = (
            "NaN or inf" if e is None else f"{e:.1e}" for e in (self.added, self.handed)
        )
        handed = "no error" if self.handed == 0 else handed
        limit = f"{self.precision} rounding explains up to {self.limit:.1e}"
        return f"it adds {added}, and was handed {handed}; {limit}"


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
    #: For two ways of computing a model: the other one's `layer`, and the first of `wrong_layers`.
    reference_layer: str | None = None
    added_error: float | None = None
    handed_error: float | None = None
    wrong_layers: tuple[LayerError, ...] = ()
    #: What to call the two, if the text shows the layer of each.
    _sides: tuple[str, ...] = ()

    def rows(self) -> Iterator[tuple[str, str]]:
        """Its rows in a report's table: the places, the cause and the fix."""
        op = None if self._sides and self.op == self.layer else self.op
        if self.file or op:
            own = Place(self.file, self.line, op, self.source, self.differing, self.total)
            yield from own.rows()
        yield from (row for each in self.path for row in each.rows())
        inside = {"thread": "a thread", "process": "a child process"}.get(self.inside or "")
        where = [
            self.rank and f"rank {self.rank}",
            inside,
            self.layer not in (None, self.op) and not self._sides and f"the layer {self.layer}",
        ]
        if any(where):
            yield "in:", ", ".join(map(str, filter(None, where)))
        for side, layer in zip(self._sides, (self.layer, self.reference_layer)):
            yield f"in {side}:", str(layer)
        yield from (("error:", each.in_words()) for each in self.wrong_layers[:1])
        for each in self.wrong_layers[1:]:
            other = f" against {each.reference_layer}" * (each.reference_layer != each.layer)
            yield "also wrong:", f"{each.layer}{other}: {each.in_words()}"
        yield from (("cause:", self.cause), ("fix:", self.cure))
