"""Comparing two listings: pairing their lines, and telling whether they hold a result."""

from __future__ import annotations

import filecmp
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from detsdk._run_context.listings import ANY_ORDER, SECTION
from detsdk._verify.programs.outputs.benign import Benign
from detsdk._verify.programs.outputs.figures import Split
from detsdk._verify.programs.outputs.known_values import NAME
from detsdk._verify.programs.outputs.lines import TEXT, Lines, Mark, Marks
from detsdk._verify.programs.outputs.progress import frames, without_progress
from detsdk._verify.programs.run_result import Listing, ResultKey

END = "(the end)"
_MOST_MARKS = 1000

Line = tuple[int, str]
#: Each call starts again from the first line.
Reader = Callable[[], Iterator[Line]]


class LinePair(NamedTuple):
    """A line's number, and its text in each run."""

    number: int
    ours: str
    theirs: str


@dataclass
class TextDiff:
    """How two listings of text differ."""

    #: The first line that differs in each place.
    firsts: dict[Mark, LinePair] = field(default_factory=dict)
    marks: Marks = field(default_factory=Marks)
    has_results: bool = False


def _lines_in(path: Path | None) -> Iterator[str]:
    if path is not None:
        with path.open("rb") as file:
            yield from (line.decode(errors="backslashreplace").removesuffix("\n") for line in file)


def is_printed(key: ResultKey) -> bool:
    """Whether a result is output or a log, and so can hold progress bars."""
    return key.kind == "output" or (key.kind == "file" and key.name.endswith(".log"))


def _label(listing: Listing) -> str:
    """A file's name, which may be all the label that its numbers have."""
    return os.path.basename(listing.key.name) if listing.key.kind == "file" else ""


class Texts:
    """Compares two runs' listings of text.

    `script` is the program's text, by which a fixed message is told from a result. `timed` are the
    wordings of lines that a timer prints now and then.
    """

    def __init__(self, lines: Lines, script: str = "", timed: Collection[str] = ()) -> None:
        self.lines, self._script, self._timed = lines, script, timed

    def compare_files(self, paths: tuple[Path | None, Path | None], listing: Listing) -> TextDiff:
        """How two stored listings differ. A run may lack its own."""
        if paths[0] and paths[1] and filecmp.cmp(paths[0], paths[1], shallow=False):
            kept = (line for line in _lines_in(paths[0]) if not line.startswith(SECTION))
            return TextDiff(has_results=any(self._is_result(line, listing) for line in kept))
        return self.compare(lambda: _lines_in(paths[0]), lambda: _lines_in(paths[1]), listing)

    def compare(
        self,
        ours: Callable[[], Iterable[str]],
        theirs: Callable[[], Iterable[str]],
        listing: Listing,
    ) -> TextDiff:
        """How two texts differ. Each function gives a text's lines, from the first."""
        dropped: set[str] = set()
        a, b = (
            self._reader(each, side, listing, dropped) for side, each in enumerate((ours, theirs))
        )
        diff = TextDiff()
        if listing.key.kind == "variable":
            self._variables(a, b, listing, diff)
        else:
            self._pair(a(), b(), listing, diff)
            is_free = listing.mode == "unordered" or (
                listing.mode == "sections" and diff.firsts and not self._have_same_lines(a, b)
            )
            if diff.firsts and is_free:
                diff = self._in_any_order(a, b, listing)
        diff.marks.excused |= dropped
        return diff

    def _reader(
        self,
        source: Callable[[], Iterable[str]],
        side: int,
        listing: Listing,
        dropped: set[str],
    ) -> Reader:
        def read() -> Iterator[Line]:
            if not is_printed(listing.key):
                yield from enumerate(source(), 1)
                return
            lines = frames(source())
            if self.lines.is_lenient:
                lines = without_progress(lines, lambda: dropped.add(Benign.PROGRESS))
            for number, text, _ in lines:
                if self._timed and self.lines.wording_of(text, side) in self._timed:
                    dropped.add(Benign.TIMED)
                else:
                    yield number, text

        return read

    def _variables(self, ours: Reader, theirs: Reader, listing: Listing, diff: TextDiff) -> None:
        a, b = (dict(_sections(each())) for each in (ours, theirs))
        for name in {**a, **b}:
            lines = a.get(name, []), b.get(name, [])
            self._pair(*lines, listing, own := TextDiff())
            if own.firsts and ANY_ORDER in name:
                own = self._in_any_order(lines[0].__iter__, lines[1].__iter__, listing)
            if TEXT in own.firsts:  # one for each variable
                mark = Mark(name, -1)
                own.firsts[mark] = own.firsts.pop(TEXT)
                own.marks.add(Marks.at(mark))
            diff.firsts.update(own.firsts)
            diff.marks.add(own.marks)
            diff.has_results |= own.has_results

    def _pair(
        self,
        ours: Iterable[Line],
        theirs: Iterable[Line],
        listing: Listing,
        diff: TextDiff,
    ) -> None:
        for a, b in itertools.zip_longest(ours, theirs):
            if a and b and a[1] == b[1]:
                diff.has_results = diff.has_results or self._is_result(a[1], listing)
                continue
            marks = Marks.at(TEXT)
            if a and b:
                marks = self.lines.compare(a[1], b[1], _label(listing))
                diff.has_results = diff.has_results or self._shares_a_figure(a[1], b[1], listing)
            if len(diff.firsts) > _MOST_MARKS:
                marks.add(Marks.at(TEXT))
            diff.marks.add(marks)
            for mark in sorted(marks.unexplained):
                pair = LinePair((a or b)[0], a[1] if a else END, b[1] if b else END)
                diff.firsts.setdefault(mark, pair)
            if TEXT in marks.unexplained:
                return

    def _have_same_lines(self, ours: Reader, theirs: Reader) -> bool:
        """Whether each thread or task has said the same things, so that its order is its own."""
        a, b = (
            [
                Counter(self.lines.steady_part(text, side) for _, text in lines)
                for _, lines in _sections(each())
            ]
            for side, each in enumerate((ours, theirs))
        )
        return a == b

    def _in_any_order(self, ours: Reader, theirs: Reader, listing: Listing) -> TextDiff:
        surplus = Counter(text for _, text in ours())
        surplus.subtract(text for _, text in theirs())
        diff, leftovers = TextDiff(), []
        for side, (reader, sign) in enumerate(((ours, 1), (theirs, -1))):
            own = []
            for number, text in reader():
                if text.startswith(SECTION):
                    continue
                if surplus[text] * sign > 0:
                    surplus[text] -= sign
                    own.append((self.lines.steady_part(text, side, _label(listing)), number, text))
                elif not diff.has_results:
                    diff.has_results = self._is_result(text, listing)
            leftovers.append([each[1:] for each in sorted(own)])
        self._pair(leftovers[0], leftovers[1], listing, diff)
        diff.marks.excused.add(Benign.ORDER)
        return diff

    def _is_result(self, line: str, listing: Listing) -> bool:
        """Whether a line holds a result. A time is none, nor is a message from the script."""
        if listing.key.kind == "variable":
            return "digest x" in line and ": generator digest" not in line
        if listing.key.kind != "output":
            return bool(line.strip()) and not line.startswith(NAME)
        if any(f"{quote}{line.strip()}{quote}" in self._script for quote in "\"'"):
            return False
        if not re.search(r"\d", line):
            return bool(line.strip(f" {SECTION}"))
        bare = self.lines.without_measurements(self.lines.known[0].without_names(line, []))
        return any(map(self._is_figure_of_result, Split.of(bare).figures))

    def _is_figure_of_result(self, figure: str) -> bool:
        return figure.startswith("digest") or not any(self.lines.known[0].kinds_in(figure))

    def _shares_a_figure(self, ours: str, theirs: str, listing: Listing) -> bool:
        a, b = (
            Split.of(self.lines.without_measurements(known.without_names(line, []))).figures
            for known, line in zip(self.lines.known, (ours, theirs))
        )
        shared = (x for x, y in zip(a, b) if x == y and self._is_figure_of_result(x))
        return listing.key.kind != "variable" and any(shared)

    def wordings(self, path: Path | None, side: int) -> Counter[str]:
        """How often a listing has each wording, progress bars aside."""
        lines = without_progress(frames(_lines_in(path)), lambda: None)
        return Counter(self.lines.wording_of(text, side) for _, text, _ in lines)


def _sections(lines: Iterable[Line]) -> Iterator[tuple[str, list[Line]]]:
    name, own = "", list[Line]()
    for line in lines:
        if line[1].startswith(SECTION):
            yield name, own
            name, own = line[1], []
        else:
            own.append(line)
    yield name, own
