"""Comparing two listings: pairing their lines, and telling whether they hold a result."""

from __future__ import annotations

import filecmp
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from detsdk._observer.variables import ANY_ORDER
from detsdk._verify.programs.outputs.figures import Split
from detsdk._verify.programs.outputs.known_values import NAME
from detsdk._verify.programs.outputs.lines import ORDER, TEXT, Lines, Mark, Marks
from detsdk._verify.programs.outputs.progress import PROGRESS, frames, without_progress
from detsdk._verify.programs.run_result import SECTION, Listing

END = "(the end)"
TIMED = "lines that a timer prints"
_MOST_MARKS = 1000

Line = tuple[int, str]
#: Each call starts again from the first line.
Reader = Callable[[], Iterator[Line]]


@dataclass
class Verdict:
    #: The first line that differs in each place: its number, and its text in each run.
    firsts: dict[Mark, tuple[int, str, str]] = field(default_factory=dict)
    marks: Marks = field(default_factory=Marks)
    has_results: bool = False


def lines_in(path: Path | None) -> Iterator[str]:
    if path is not None:
        with path.open("rb") as file:
            yield from (line.decode(errors="backslashreplace").removesuffix("\n") for line in file)


def is_printed(listing: Listing, title: str = "") -> bool:
    return listing.kind == "output" or title.endswith(".log")


class Texts:
    def __init__(self, lines: Lines, script: str = "", timed: Collection[str] = ()) -> None:
        """`timed` are the wordings of lines that a timer prints now and then."""
        self.lines, self._script, self._timed = lines, script, timed

    def compare_files(
        self, paths: tuple[Path | None, Path | None], listing: Listing, title: str = ""
    ) -> Verdict:
        """`title` is a file's name."""
        if paths[0] and paths[1] and filecmp.cmp(paths[0], paths[1], shallow=False):
            kept = (line for line in lines_in(paths[0]) if not line.startswith(SECTION))
            return Verdict(has_results=any(self._is_result(line, listing) for line in kept))
        return self.compare(lambda: lines_in(paths[0]), lambda: lines_in(paths[1]), listing, title)

    def compare(
        self,
        ours: Callable[[], Iterable[str]],
        theirs: Callable[[], Iterable[str]],
        listing: Listing,
        title: str = "",
    ) -> Verdict:
        dropped: set[str] = set()
        a, b = (
            self._reader(each, side, listing, title, dropped)
            for side, each in enumerate((ours, theirs))
        )
        verdict = Verdict()
        if listing.kind == "variable":
            self._variables(a, b, listing, verdict)
        else:
            self._pair(a(), b(), listing, title, verdict)
            is_free = listing.mode == "unordered" or (
                listing.mode == "sections" and verdict.firsts and not self._have_same_lines(a, b)
            )
            if verdict.firsts and is_free:
                verdict = self._in_any_order(a, b, listing, title)
        verdict.marks.excused |= dropped
        return verdict

    def _reader(
        self,
        source: Callable[[], Iterable[str]],
        side: int,
        listing: Listing,
        title: str,
        dropped: set[str],
    ) -> Reader:
        def read() -> Iterator[Line]:
            if not is_printed(listing, title):
                yield from enumerate(source(), 1)
                return
            lines = frames(source())
            if self.lines.is_lenient:
                lines = without_progress(lines, lambda: dropped.add(PROGRESS))
            for number, text, _ in lines:
                if self._timed and self.lines.wording_of(text, side) in self._timed:
                    dropped.add(TIMED)
                else:
                    yield number, text

        return read

    def _variables(self, ours: Reader, theirs: Reader, listing: Listing, verdict: Verdict) -> None:
        a, b = (dict(_sections(each())) for each in (ours, theirs))
        for name in {**a, **b}:
            lines = a.get(name, []), b.get(name, [])
            self._pair(*lines, listing, "", own := Verdict())
            if own.firsts and ANY_ORDER in name:
                own = self._in_any_order(lines[0].__iter__, lines[1].__iter__, listing, "")
            if TEXT in own.firsts:  # one for each variable
                mark = Mark(name, -1)
                own.firsts[mark] = own.firsts.pop(TEXT)
                own.marks.add(Marks.at(mark))
            verdict.firsts = {**verdict.firsts, **own.firsts} if own.firsts else verdict.firsts
            verdict.marks.add(own.marks)
            verdict.has_results |= own.has_results

    def _pair(
        self,
        ours: Iterable[Line],
        theirs: Iterable[Line],
        listing: Listing,
        title: str,
        verdict: Verdict,
    ) -> None:
        is_exact = listing.kind in ("weights", "record")
        for a, b in itertools.zip_longest(ours, theirs):
            if a and b and a[1] == b[1]:
                verdict.has_results = verdict.has_results or self._is_result(a[1], listing)
                continue
            marks = Marks.at(TEXT)
            if a and b and not is_exact:
                marks = self.lines.compare(a[1], b[1], title)
                verdict.has_results = verdict.has_results or self._shares_a_figure(
                    a[1], b[1], listing
                )
            if len(verdict.firsts) > _MOST_MARKS:
                marks.add(Marks.at(TEXT))
            verdict.marks.add(marks)
            for mark in sorted(marks.unexplained):
                verdict.firsts.setdefault(
                    mark, ((a or b)[0], a[1] if a else END, b[1] if b else END)
                )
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

    def _in_any_order(self, ours: Reader, theirs: Reader, listing: Listing, title: str) -> Verdict:
        surplus = Counter(text for _, text in ours())
        surplus.subtract(text for _, text in theirs())
        verdict, leftovers = Verdict(), []
        for side, (reader, sign) in enumerate(((ours, 1), (theirs, -1))):
            own = []
            for number, text in reader():
                if text.startswith(SECTION):
                    continue
                if surplus[text] * sign > 0:
                    surplus[text] -= sign
                    own.append((self.lines.steady_part(text, side, title), number, text))
                elif not verdict.has_results:
                    verdict.has_results = self._is_result(text, listing)
            leftovers.append([each[1:] for each in sorted(own)])
        self._pair(leftovers[0], leftovers[1], listing, title, verdict)
        if listing.kind not in ("weights", "record"):
            verdict.marks.excused.add(ORDER)
        return verdict

    def _is_result(self, line: str, listing: Listing) -> bool:
        """A time is none, and neither is a message that stands in the script."""
        if listing.kind == "variable":
            return "digest x" in line and ": generator digest" not in line
        if listing.kind != "output":
            return bool(line.strip()) and not line.startswith(NAME)
        if any(f"{quote}{line.strip()}{quote}" in self._script for quote in "\"'"):
            return False
        if not re.search(r"\d", line):
            return bool(line.strip(f" {SECTION}"))
        bare = self.lines.without_measurements(self.lines.handed[0].without_names(line, []))
        return any(map(self._is_figure_of_result, Split.of(bare).figures))

    def _is_figure_of_result(self, figure: str) -> bool:
        return figure.startswith("digest") or not any(self.lines.handed[0].kinds_in(figure))

    def _shares_a_figure(self, ours: str, theirs: str, listing: Listing) -> bool:
        a, b = (
            Split.of(self.lines.without_measurements(handed.without_names(line, []))).figures
            for handed, line in zip(self.lines.handed, (ours, theirs))
        )
        shared = (x for x, y in zip(a, b) if x == y and self._is_figure_of_result(x))
        return listing.kind != "variable" and any(shared)

    def wordings(self, path: Path | None, side: int) -> Counter[str]:
        lines = without_progress(frames(lines_in(path)), lambda: None)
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
