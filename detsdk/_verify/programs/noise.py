"""Telling times, rates and the names that a run is dealt from its results."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from detsdk._verify.programs.outcome import Outcome

NUMBER = r"(?<![\w.])[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d*)?(?:[eE][-+]?\d+)?"
PROGRESS = "progress bars"
#: Between a label and its number, as in `took: 3`, `"runtime": 3` and `elapsed='3'`.
_GAP = r"""(?:[ _]?(?:time|\((?:s|ms|sec|seconds)\)))*["']?\s*[:=]?\s*["']?"""
#: In `loss 0.5 img/s 90` and `mean 3 min 1`, what looks like a unit is the next number's label.
_NO_LABEL, _ASSIGNED = r"""(?!["']?\s*[:=]?\s*["']?[-+]?\d)""", r"""(?=["']?\s*[:=])"""
_UNIT = r"(?:[nuµμm]?s|m?secs?|(?:milli|micro)?seconds?|mins?|minutes?|hours?|hrs?)"
_PER_TIME = r"(?:/ ?(?:s|sec|second|min)|per (?:sec|second|minute))"
#: These name a time in most programs and a result in some, so only a trace can excuse them.
DOUBTFUL = re.compile(
    r"(?:time|duration|latency|speed|memory|(?<![a-z])(?:mem|dt|eta|rss|sps|s))s?" + _GAP + "$",
    re.IGNORECASE,
)
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")
_TQDM = re.compile(r".*?(?:\d+%\|[^|]*\|.*?|\d\w* )\[[\d:]+(?:<[\d:?]+)?, [^\]]*\]")
_OTHER_BAR = re.compile(
    r"\d+/(?:\d+|Unknown) +(?:━{5}|\[[=>.]{10}).*(?:\ds|ETA)|\d+/Unknown"
    r"|[━█▉▊▋▌▍▎▏#=]{5}.*(?:\d:\d\d|ETA)"
)
_SLACK = 2  # seconds
_LONGEST_LISTED = 7200  # seconds

Test = Callable[[str], bool]


def _labelled(label: str) -> str:
    """Not a count of something else, as in `took 17 iterations`."""
    return rf"(?P<kept>(?<![A-Za-z])(?:{label})(?!\s*\d+ [A-Za-z]){_GAP}){NUMBER}"


def without_progress(line: str) -> str | None:
    """What a terminal would be left showing, apart from bars. None if that is nothing."""
    last = next(filter(str.strip, reversed(line.split("\r"))), "")
    plain = _ESCAPES.sub("", last) if "\x1b" in last or "\x08" in last else last
    if len(plain) < 2000:
        if _OTHER_BAR.search(plain):
            return None
        if "]" in plain and (bar := _TQDM.match(plain)):
            last = plain = plain[bar.end() :].lstrip()
    return last if plain.strip() else None


class Noise:
    """Masks what either of two runs is known to have been dealt, and what has a time's form."""

    def __init__(self, runs: Sequence[Outcome], renamed: Iterable[str] = ()) -> None:
        self._windows = [(run.window[0] - _SLACK, run.window[1] + _SLACK) for run in runs]
        self._processes = {str(pid) for run in runs for pid in run.processes if pid > 1}
        self._uuids = {each[:6]: each for run in runs for each in run.uuids}
        moments = [read(at) for at in self._seconds() for read in (time.localtime, time.gmtime)]
        self._clock = {time.strftime("%H%M%S", each) for each in moments}
        self._minutes = {each[:4] for each in self._clock}
        self._days = {time.strftime("%Y%m%d", each) for each in moments}
        names = {name for run in runs for name in run.temporary}
        self._rules = [
            (kind, re.compile(pattern), test)
            for kind, pattern, test in self._table(names, set(renamed))
        ]

    def _seconds(self) -> Iterator[int]:
        for start, end in self._windows:
            yield from range(int(start), int(end) + 1, 1 if end - start < _LONGEST_LISTED else 60)

    def _table(
        self, temporary: set[str], renamed: set[str]
    ) -> Iterator[tuple[str, str, Test | None]]:
        for kind, names in ("temporary names", temporary), ("names of files", renamed):
            if names:
                either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)[:5000]))
                yield kind, rf"(?<![\w.-])(?:{either})(?![\w-])", None
        hexes = "[0-9a-fA-F]"
        yield from (
            ("temporary names", r"(?<=[/\\])tmp[a-z0-9_]{8}\b", None),
            (
                "UUIDs",
                rf"{hexes}{{8}}-{hexes}{{4}}-[1467]{hexes}{{3}}-{hexes}{{4}}-{hexes}{{12}}",
                None,
            ),
            ("UUIDs", r"(?<![0-9a-f])[0-9a-f]{6,32}(?![0-9a-f])", self._is_uuid),
            ("timestamps", r"(?P<kept>\b[IWEF])\d{4} \d\d:\d\d:[\d.]+ +\d+", None),
            (
                "timestamps",
                r"(?<![\d.])20\d\d[-/_.]?\d\d[-/_.]?\d\d"
                r"(?:[T@_ -]*\d\d[-:_.h]?\d\d(?:[-:_.m]?\d\d(?:[-.,_]?\d+)?)?|(?!\d))",
                self._is_today,
            ),
            ("timestamps", r"(?<![\d:])\d+:\d\d:\d\d(?:[.,]\d+)?(?![\d:])", None),
            ("timestamps", r"(?<![\d.])\d\d(?::\d\d|([-_]?)\d\d\1\d\d)(?![\d:])", self._is_now),
            ("timestamps", r"(?<![\d.])\d{10}(?:\d{3}){0,3}(?:\.\d+)?(?!\d)", self._is_epoch),
            (
                "rates",
                rf"{NUMBER} ?[kKMG]?i?[A-Za-z]* ?{_PER_TIME}(?![A-Za-z]){_NO_LABEL}"
                rf"|{NUMBER} ?(?i:fps)\b{_NO_LABEL}",
                None,
            ),
            (
                "rates",
                _labelled(rf"(?i:throughput|(?:fps|per[_ ]sec(?:ond)?|\w+{_PER_TIME}){_ASSIGNED})"),
                None,
            ),
            (
                "durations",
                rf"(?:\b\d+ ?[hm] ?)*{NUMBER}(?:{_UNIT}\b| {_UNIT}\b{_NO_LABEL})"
                r"|\b(?:\d+[hm])+[\d.]+s\b",
                None,
            ),
            ("durations", r"(?P<kept>(?:ETA|(?i:elapsed|remaining))\W*)\d+:\d\d", None),
            (
                "durations",
                _labelled(
                    rf"ETA|(?i:elapsed|took|run_?time|wall[_ ]?clock|wall(?=[_ ]?time))"
                    rf"|(?i:seconds|secs?|(?<=_)ms){_ASSIGNED}"
                ),
                None,
            ),
            ("memory sizes", rf"{NUMBER} ?[KMG]i?B\b{_NO_LABEL}", None),
            (
                "process ids",
                rf"(?P<kept>\b(?i:p?pid|tid|(?:thread|process)[_ ]id){_GAP})\d+(?![\d.])",
                None,
            ),
            ("process ids", r"(?<![\d.])\d{2,7}(?!\d|\.\d)", self._processes.__contains__),
            (
                "addresses",
                r"(?P<kept> at )0x[0-9a-fA-F]{6,}|(?P<host>(?:localhost|127\.0\.0\.1):)\d+",
                None,
            ),
        )

    def _is_uuid(self, text: str) -> bool:
        return self._uuids.get(text[:6], "").startswith(text)

    def _is_today(self, text: str) -> bool:
        return re.sub(r"\D", "", text)[:8] in self._days

    def _is_now(self, text: str) -> bool:
        digits = re.sub(r"\D", "", text)
        return digits in self._clock or digits in self._minutes

    def _is_epoch(self, text: str) -> bool:
        return any(start <= int(text[:10]) <= end for start, end in self._windows)

    def masked(self, line: str, found: list[tuple[str, str]] | None = None) -> str:
        """`found` gets the kind and the text of what is masked."""
        before = line
        for kind, pattern, test in self._rules:

            def mask(match: re.Match[str], kind: str = kind, test: Test | None = test) -> str:
                if test is not None and not test(match[0]):
                    return match[0]
                if found is not None:
                    found.append((kind, match[0]))
                return f"{match.groupdict().get('kept') or ''}\0"

            line = pattern.sub(mask, line)
        # A shorter number is padded with more spaces.
        return line if line == before else re.sub(r" *\0 *", "\0", line)
