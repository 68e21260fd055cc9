"""What `shrink` has made of a failed check, and its text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from detsdk._render.document import Section
from detsdk._render.report import count

_LISTED = 8
Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Shrunk:
    """A script that needs no detsdk, and that has failed in a fresh process."""

    check: str
    #: The script's path. None if there is no script, and then `reason` says why.
    script: str | None = None
    reason: str | None = None
    #: Every file that was written, the script first.
    files: tuple[str, ...] = ()
    #: The two ways of computing that it compares.
    expected: str = ""
    actual: str = ""
    #: The kinds of the operations that are left, and their names, where the model has any.
    operations: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()
    #: The shapes of its inputs.
    shapes: Shapes = ()
    #: The same of the graph with which shrinking began, which may be of the wrong layer alone.
    operations_before: int = 0
    shapes_before: Shapes = ()
    #: Whether the files hold weights or input values of the user's, and pickled code.
    has_own_values: bool = False
    has_own_code: bool = False
    #: Whether shrinking ended because nothing more could be left out.
    is_smallest: bool = False
    #: How many comparisons were run.
    tries: int = 0
    #: The files by name, until they are written.
    _contents: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def _section(self) -> Section:
        if self.script is None:
            return Section(f"{self.check} was not shrunk", [(self.reason or "",)])
        return Section(f"{self.check}, shrunk to a script that needs no detsdk", list(self._rows()))

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "script", f"{self.script}, which fails in a fresh process"
        if self.files[1:]:
            yield "it reads", _listed(self.files[1:])
        yield from (("expected", self.expected), ("actual", self.actual))
        share = f" ({len(self.operations)} of {count(self.operations_before, 'operation')})"
        is_cut = len(self.operations) < self.operations_before
        yield "model", _listed(self.operations) + share * is_cut
        if self.layers:
            yield "layers", _listed(self.layers)
        if self.shapes:
            before = _listed(list(map(str, self.shapes_before)))
            yield "inputs", f"{_listed(list(map(str, self.shapes)))}, from {before}"
        yield "contents", self._privacy()
        if not self.is_smallest:
            yield "limit", "Shrinking was cut short, so a smaller script may exist."

    def _privacy(self) -> str:
        advice = "Look at them before you share them."
        if self.has_own_code:
            return f"The files hold your code, weights and input values, as a pickle. {advice}"
        if self.has_own_values:
            return f"The files hold some of your weights or input values. {advice}"
        return "The weights and input values in the files are made up, and none are yours."


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + (f" and {more:,} more" if more > 0 else "")
