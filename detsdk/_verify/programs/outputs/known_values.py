"""Recognising the names, numbers and moments that a run is known to have been handed."""

from __future__ import annotations

import bisect
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from detsdk._libraries.python.identifiers import TOKENS, UUIDS
from detsdk._verify.programs.outputs.benign import Benign
from detsdk._verify.programs.run_result import RunInputs

#: Stands for a name in a line.
NAME = "\0"
_KEY = 4  # characters; nothing shorter is a name
_SHORTEST_PREFIX, _SHORTEST_INSIDE_A_NUMBER = 6, 8
#: Of more names than this, some short part would match nearly any text.
_FEW = 50
_DAY = 86_400
#: A process's heaps lie this near to the addresses that it has reported.
_NEAR, _LOWEST_ADDRESS = 1 << 36, 1 << 44
#: How far from the present a deadline can lie, if that is more than a day.
_REACH = {"time": 366 * _DAY}
_UNITS = (1, 10**3, 10**6, 10**9)
_DIGEST = re.compile(r"digest x[0-9a-f]+")
_GROUP = re.compile(r"\d+")
_TIME_OF_DAY = re.compile(
    r"(?:20\d{6})?(\d\d|\d(?=:))([-_:.h]?)([0-5]\d)"
    r"(?:(?:\2|m)([0-5]\d)(?:[-_]?(?:\d{9}|\d{6}|\d{3})|[.,]\d+)?)?(?!\d)"
)
_CLOCK_FACE = re.compile(r"(?<![\d:])(\d\d):(\d\d):(\d\d)(.*)")
_EPOCH = re.compile(r"(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?!\d)")


class Name(NamedTuple):
    """A name in a line that the run was handed."""

    start: int
    end: int
    kind: str
    #: How many names the run was handed before it.
    number: int


class KnownValues:
    """What one run was handed, indexed to be found in its text."""

    def __init__(self, run: RunInputs) -> None:
        self._clocks, self._addresses = run.clocks, sorted(run.addresses)
        self._numbers: dict[str, str] = {}
        #: By their first characters: each name, its kind, and how much of it must be there.
        self._names: dict[str, list[tuple[str, str, int]]] = {}
        self._order: dict[str, int] = {}
        for kind, values in run.identifiers.items():
            for number, value in enumerate(dict.fromkeys(values)):
                if isinstance(value, int):
                    self._numbers[str(value)], self._order[str(value)] = kind, number
                    continue
                if kind == UUIDS:  # as a pickle holds it
                    self._numbers[str(int(value, 16))] = kind
                for name, least in _spellings(kind, value, is_one_of_few=number < _FEW):
                    self._names.setdefault(name[:_KEY], []).append((name, kind, least))
                    self._order.setdefault(name, len(self._order))
        start, end = self._clocks["time"]
        self._zones = {0, time.localtime(start).tm_gmtoff, time.localtime(end).tm_gmtoff}
        days = [time.gmtime(moment + zone) for moment in (start, end) for zone in self._zones]
        self._dates = {time.strftime(form, day) for day in days for form in ("%Y%m%d", "%m%d")}
        self._date_parts = {time.strftime(f"%{part}", day) for day in days for part in "Ymd"}

    def names_in(self, line: str) -> Iterator[Name]:
        """The names in a line, from left to right."""
        # A digest holds four characters of some UUID too often, by chance.
        line, end = _DIGEST.sub(lambda found: " " * len(found[0]), line), 0
        for start in range(len(line) - _KEY + 1) if self._names else ():
            if start >= end and (candidates := self._names.get(line[start : start + _KEY])):
                matches = ((_length(line, start, n, m), n, k) for n, k, m in candidates)
                length, name, kind = max(matches)
                if length:
                    end = start + length
                    yield Name(start, end, kind, self._order[name])

    def without_names(self, line: str, found: list[tuple[str, str]], other: str = "") -> str:
        """The line without the names that `other` lacks. `found` gets each one's kind and text."""
        parts, position = [], 0
        for start, end, kind, _ in self.names_in(line):
            if line[start:end] in other:
                continue
            parts.append(line[position:start])
            found.append((kind, line[start:end]))
            position = end
        return NAME.join([*parts, line[position:]])

    def kinds_in(self, figure: str) -> list[str | None]:
        """What each group of digits in a figure is a part of. An address counts as one group."""
        if figure.startswith("0x"):
            return [Benign.ADDRESSES if self._is_address(int(figure, 16)) else None]
        groups = list(_GROUP.finditer(figure))
        if self._is_reading(figure):
            return [Benign.TIMESTAMPS] * len(groups)
        kinds = [self._kind_of(each[0], is_joined=len(groups) > 2) for each in groups]
        for first, group in enumerate(groups):
            end = self._end_of_moment(figure, group.start())
            for number in range(first, len(groups)):
                if groups[number].end() <= end:
                    kinds[number] = Benign.TIMESTAMPS
        return kinds

    def _kind_of(self, digits: str, *, is_joined: bool) -> str | None:
        if digits in self._dates or (is_joined and digits in self._date_parts):
            return Benign.TIMESTAMPS
        if len(digits) in (14, 15) and self._is_address(int(digits)):
            return Benign.ADDRESSES
        return self._numbers.get(digits)

    def _is_address(self, number: int) -> bool:
        position = bisect.bisect(self._addresses, number)
        neighbours = self._addresses[max(0, position - 1) : position + 1]
        reach = _NEAR if number > _LOWEST_ADDRESS else number // 2
        return any(abs(number - each) < reach for each in neighbours)

    def _is_reading(self, figure: str) -> bool:
        """Whether it is what a clock showed during the run, and too precise to be so by chance."""
        if (value := precise_value(figure)) is None:
            return False
        return any(a <= value / unit <= b for a, b in self._clocks.values() for unit in _UNITS)

    def _end_of_moment(self, figure: str, position: int) -> int:
        """Where a time within the run ends, if one starts at this position."""
        start, end = self._clocks["time"]
        if (epoch := _EPOCH.match(figure, position)) and int(start) <= int(epoch[1]) <= end:
            return epoch.end()
        if (found := _TIME_OF_DAY.match(figure, position)) is None:
            return 0
        hours, separator, minutes, seconds = found.groups()
        step, period = 1 if seconds else 60, _DAY // 2 if separator == ":" else _DAY
        moment = 3600 * int(hours) + 60 * int(minutes) + int(seconds or 0)
        first = start // step * step
        is_within = any((moment - first - zone) % period <= end - first for zone in self._zones)
        return found.end() if is_within and int(hours) < 24 else 0

    def order_of(self, digits: str) -> int | None:
        """How many numbers of its kind the run was handed before this one."""
        return self._order.get(digits)

    def moves_with_clock(self, figure: str, other: KnownValues, theirs: str) -> bool:
        """Whether two figures lie about as far from their runs' starts, as deadlines do."""
        a, b = precise_value(figure), precise_value(theirs)
        if a is None or b is None:
            return False
        for name in self._clocks.keys() & other._clocks.keys():
            (start, end), (their_start, their_end) = self._clocks[name], other._clocks[name]
            reach, slack = _REACH.get(name, _DAY), max(end - start, their_end - their_start)
            for unit in _UNITS if name == "time" else (1, 10**9):
                ahead, their_ahead = a / unit - start, b / unit - their_start
                is_near = max(-reach, -start / 2) <= ahead <= reach
                if is_near and b > a and abs(ahead - their_ahead) <= slack:
                    return True
        return False


def precise_value(figure: str) -> float | None:
    """The value of a plain number that has as many digits as a clock's reading, else None."""
    is_precise = re.fullmatch(r"\d{9,20}|\d+\.\d+(?:e\+?\d+)?", figure) and len(figure) > 8
    return float(figure) if is_precise else None


def is_shifted(first: str, second: str, shift: int) -> bool:
    """Whether the second figure is a moment that lies exactly `shift` seconds after the first."""
    a, b = precise_value(first), precise_value(second)
    if a is not None and b is not None:
        return any(abs((b - a) / unit - shift) < 1e-6 for unit in _UNITS)
    ours, theirs = _CLOCK_FACE.search(first), _CLOCK_FACE.search(second)
    if not (ours and theirs) or ours[4] != theirs[4] or ours[0].startswith("00:00:"):
        return False
    parts = zip((3600, 60, 1), ours.groups(), theirs.groups())
    return (sum(size * (int(y) - int(x)) for size, x, y in parts) - shift) % (_DAY // 2) == 0


def _spellings(kind: str, name: str, *, is_one_of_few: bool) -> Iterator[tuple[str, int]]:
    """The ways to write a name, each with how many of its first characters make it known."""
    if len(name) < _KEY:
        return
    least = _SHORTEST_PREFIX if is_one_of_few else _SHORTEST_INSIDE_A_NUMBER
    yield name, min(len(name), least) if kind in (UUIDS, TOKENS) else len(name)
    if kind == UUIDS:
        dashed = "-".join((name[:8], name[8:12], name[12:16], name[16:20], name[20:]))
        yield from ((each, least) for each in (dashed, dashed.upper(), name.upper()))
        yield from ((name[-length:], length) for length in (8, 12))
    if kind == UUIDS and is_one_of_few:
        yield from ((each, len(each)) for each in (name[:4], name[:5], name[-4:], name[-6:]))


def _length(line: str, start: int, name: str, least: int) -> int:
    """How much of the name stands at this place in the line. 0 if too little does."""
    pairs = enumerate(zip(line[start : start + len(name)], name))
    length = next((n for n, (a, b) in pairs if a != b), min(len(name), len(line) - start))
    length -= length < len(name) and name[length - 1] == "-"
    around = line[start - 1 : start] + line[start + length : start + length + 1]
    # Inside a number, a short name or one of digits alone would match by chance.
    are_digits = line[start : start + length].isdigit()
    is_inside = (length < _SHORTEST_INSIDE_A_NUMBER or are_digits) and re.search(r"\d", around)
    is_decimal = are_digits and re.fullmatch(r"\d\.", line[start - 2 : start])
    return 0 if length < least or is_inside or is_decimal else length
