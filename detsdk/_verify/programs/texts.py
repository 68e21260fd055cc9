"""Comparing two listings, line by line and noise apart."""

from __future__ import annotations

import filecmp
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_intdigest

from detsdk._verify.programs.noise import DOUBTFUL, NUMBER, Noise
from detsdk._verify.programs.outcome import Listing
from detsdk._verify.programs.progress import PROGRESS, without_progress

_FIGURES = re.compile(rf"{NUMBER}(?![\w.])")
_WORDS_WITH_DIGITS = re.compile(r"[-+]?[\w.]*\d[\w.+-]*|\b(?:nan|inf)\b")
_MOST_MARKS = 200
_UNPAIRED = "log lines that only one run has"
END = "(the end)"
NUMBER_MARKS = frozenset(("number", "doubtful"))

Line = tuple[int, str]
#: Each call starts again from the first line.
Lines = Callable[[], Iterator[Line]]


class Mark(NamedTuple):
    """A place where the lines differ."""

    #: "number", "doubtful" for one that is labelled as a time, "order", or "text".
    kind: str
    #: The line without its numbers, and which of them it is.
    wording: str = ""
    position: int = 0


@dataclass
class Verdict:
    #: The first line that differs: its number, and its text in each run.
    first: tuple[int, str, str] | None = None
    marks: set[Mark] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)
    has_results: bool = False
    #: Whether a result is left if the marked numbers turn out to be times.
    has_others: bool = True


def lines_in(path: Path | None, listing: Listing, skipped: int = 0) -> Lines:
    def read() -> Iterator[Line]:
        if path is not None:
            with path.open("rb") as file:
                texts = (line.decode(errors="backslashreplace").removesuffix("\n") for line in file)
                yield from itertools.islice(numbered(texts, listing), skipped, None)

    return read


def numbered(texts: Iterable[str], listing: Listing) -> Iterator[Line]:
    has_bars = listing.kind == "output" or listing.mode == "log"
    return without_progress(texts) if has_bars else enumerate(texts, 1)


class Texts:
    def __init__(
        self,
        noise: Noise,
        script: str = "",
        timed: Collection[str] = (),
        *,
        is_concurrent: bool = True,
    ) -> None:
        """`timed` are the wordings of lines that a timer prints now and then."""
        self._noise, self._script, self._timed = noise, script, timed
        self._in_any_order = ("unordered", "log") if is_concurrent else ("unordered",)

    def wording_of(self, line: str) -> str:
        return " ".join(_WORDS_WITH_DIGITS.sub("#", self._noise.masked(line)).split())

    def _without(self, wordings: Collection[str], lines: Lines) -> Lines:
        return lambda: (line for line in lines() if self.wording_of(line[1]) not in wordings)

    def compare_files(
        self, paths: tuple[Path | None, Path | None], listing: Listing, skipped: int = 0
    ) -> Verdict:
        ours, theirs = lines_in(paths[0], listing, skipped), lines_in(paths[1], listing)
        if paths[0] and paths[1] and not skipped and filecmp.cmp(paths[0], paths[1], shallow=False):
            is_result = listing.kind != "output" and listing.mode != "log"
            return Verdict(has_results=is_result or self._has_results(ours, listing))
        verdict = self.compare(ours, theirs, listing)
        if not (verdict.first or verdict.ignored or skipped) and listing.mode == "ordered":
            verdict.ignored.add(PROGRESS if listing.kind == "output" else "a last line break")
        return verdict

    def compare(self, ours: Lines, theirs: Lines, listing: Listing) -> Verdict:
        verdict, mask = Verdict(), self._mask_for(listing)
        if self._timed and listing.kind == "output":
            ours, theirs = (self._without(self._timed, each) for each in (ours, theirs))
            verdict.ignored.add("lines that a timer prints")
        if listing.mode == "log" and (passing := self._passing_remarks(ours, theirs)):
            ours, theirs = (self._without(passing, each) for each in (ours, theirs))
            verdict.ignored.add(_UNPAIRED)
        verdict.has_results = self._has_results(ours, listing)
        self._in_order(ours(), theirs(), listing, verdict)
        if verdict.first and _bag(ours(), mask) == _bag(theirs(), mask):
            verdict.marks = {Mark("order")}
            if listing.mode in self._in_any_order:
                verdict.first, verdict.marks = None, set()
                is_text = listing.kind in ("output", "file")
                verdict.ignored |= {"the order of lines"} if is_text else set()
        elif verdict.first and listing.mode in self._in_any_order:
            verdict.first, verdict.marks = None, set()
            only_ours, only_theirs = _leftover(ours, theirs, mask)
            self._in_order(only_ours, only_theirs, listing, verdict)
        if verdict.first and all(each.kind in NUMBER_MARKS for each in verdict.marks):
            verdict.has_others = self._has_results(self._unmarked(ours, verdict.marks), listing)
        return verdict

    def _unmarked(self, lines: Lines, marks: set[Mark]) -> Lines:
        places = {(each.wording, each.position) for each in marks}

        def without(line: str) -> str:
            masked, positions = self._noise.masked(line), itertools.count()
            wording = _wording(masked)
            text = _FIGURES.sub(
                lambda m: "\0" if (wording, next(positions)) in places else m[0], masked
            )
            return text if text == line else re.sub(r"\D", "", text) or " "

        return lambda: ((n, text) for n, line in lines() if (text := without(line)) != " ")

    def _mask_for(self, listing: Listing) -> Callable[[str], str]:
        return str if listing.kind in ("weights", "record") else self._noise.masked

    def _has_results(self, lines: Lines, listing: Listing) -> bool:
        """A time is none, and neither is a message that stands in the script."""
        for _, line in lines():
            masked = self._mask_for(listing)(line)
            if any(map(str.isdigit, masked)) and line.strip() not in self._script:
                return True
            is_plain = masked == line and listing.mode != "log"
            if is_plain and (listing.kind != "output" or not self._is_literal(line)):
                return True
        return False

    def _is_literal(self, line: str) -> bool:
        return any(f"{quote}{line.strip()}{quote}" in self._script for quote in "\"'")

    def _in_order(
        self, ours: Iterable[Line], theirs: Iterable[Line], listing: Listing, verdict: Verdict
    ) -> None:
        is_exact = listing.kind in ("weights", "record")
        for a, b in itertools.zip_longest(ours, theirs):
            if a is None or b is None or (is_exact and a[1] != b[1]):
                marks = {Mark("text")}
            elif a[1] == b[1]:
                continue
            else:
                marks = self._marks(a[1], b[1], verdict)
            if marks and verdict.first is None:
                verdict.first = (a or b)[0], a[1] if a else END, b[1] if b else END
            verdict.marks |= marks if len(verdict.marks) < _MOST_MARKS else {Mark("text")}
            if Mark("text") in verdict.marks:
                return

    def _marks(self, ours: str, theirs: str, verdict: Verdict) -> set[Mark]:
        found: tuple[list[tuple[str, str]], ...] = [], []
        a, b = map(self._noise.masked, (ours, theirs), found)
        verdict.ignored |= {kind for kind, _ in set(found[0]) ^ set(found[1])}
        if a == b:
            return set()
        wording = _wording(a)
        pairs = list(zip(_FIGURES.finditer(a), _FIGURES.finditer(b)))
        if wording != _wording(b) or len(pairs) > _MOST_MARKS:
            return {Mark("text")}
        return {
            Mark(
                "doubtful" if DOUBTFUL.search(a[max(0, x.start() - 40) : x.start()]) else "number",
                wording,
                position,
            )
            for position, (x, y) in enumerate(pairs)
            if x[0] != y[0]
        } or {Mark("text")}

    def _passing_remarks(self, ours: Lines, theirs: Lines) -> set[str]:
        """A log may tell of a download only once, or say "waiting" a varying number of times."""
        a, b = (Counter(self.wording_of(line) for _, line in lines()) for lines in (ours, theirs))
        if a - b and b - a:  # where each has lines of its own, they say other things
            return set()
        uneven = (a - b) + (b - a)
        return {each for each in uneven if not (a[each] and b[each] and "#" in each)}


def _wording(masked: str) -> str:
    return " ".join(_FIGURES.sub("#", masked).split())


def _digest(line: str) -> int:
    return xxh3_128_intdigest(line.encode(errors="backslashreplace"))


def _bag(lines: Iterable[Line], mask: Callable[[str], str]) -> int:
    """The same in any order."""
    return sum(_digest(mask(line)) for _, line in lines)


def _leftover(ours: Lines, theirs: Lines, mask: Callable[[str], str]) -> Iterator[Iterator[Line]]:
    """Each run's lines that the other lacks."""
    surplus = Counter(_digest(mask(line)) for _, line in ours())
    surplus.subtract(_digest(mask(line)) for _, line in theirs())

    def own(lines: Lines, sign: int) -> Iterator[Line]:
        for line in lines():
            key = _digest(mask(line[1]))
            if surplus[key] * sign > 0:
                surplus[key] -= sign
                yield line

    yield from (own(ours, 1), own(theirs, -1))
