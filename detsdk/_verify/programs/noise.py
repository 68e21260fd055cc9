"""Telling times, rates and the names that a run is dealt from its results."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from detsdk._verify.programs.outcome import Outcome

NUMBER = r"(?<![\w.])[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d*)?(?:[eE][-+]?\d+)?"
#: Between a label and its number, as in `took: 3`, `"runtime": 3` and `elapsed='3'`.
_GAP = r"""(?:[ _]?(?:time|\((?:s|ms|sec|seconds)\)))*["']?\s*[:=]?\s*["']?"""
#: In `loss 0.5 img/s 90` and `mean 3 min 1`, what looks like a unit is the next number's label.
_NO_LABEL, _ASSIGNED = r"""(?!["']?\s*[:=]?\s*["']?[-+]?\d)""", r"""(?=["']?\s*[:=])"""
_UNIT = r"(?P<unit>[nuµμm]?s|m?secs?|(?:milli|micro)?seconds?|mins?|minutes?|hours?|hrs?)"
_PER_TIME = r"(?:/ ?(?:s|sec|second|min)|per (?:sec|second|minute))"
_STOPWATCH = (
    r"elapsed|took|run_?time|wall[_ ]?clock|wall(?=[_ ]?time)"
    r"|(?:fit|score|train|training|eval|epoch|step|batch|data|iter|load|inference|cpu)_times?"
)
_HEX = "[0-9a-fA-F]"
#: These name a time in most programs and a result in some, so only a trace can excuse them.
DOUBTFUL = re.compile(
    r"(?:time|duration|latency|speed|memory|(?<![a-z])(?:mem|dt|eta|rss|sps|s))s?" + _GAP + "$",
    re.IGNORECASE,
)
_SLACK, _DAY, _ZONES = 2, 86_400, 900  # seconds; time zones are multiples of the last
#: Workers' times add up to more than the run's.
_MOST_WORKERS = 16

Match = re.Match[str]
#: Each rule: the kind, the pattern, and the name of the test that a match must pass.
Rule = tuple[str, str, str]


def _labelled(label: str) -> str:
    """Not a count of something else, as in `took 17 iterations`."""
    return rf"(?P<kept>(?<![A-Za-z])(?:{label})(?!\s*\d+ [A-Za-z]){_GAP})(?P<number>{NUMBER})"


# fmt: off
_RULES: Sequence[Rule] = (
    ("temporary names", r"(?<=[/\\])tmp[a-z0-9_]{8}\b", ""),
    ("UUIDs", rf"{_HEX}{{8}}-{_HEX}{{4}}-[1467]{_HEX}{{3}}-{_HEX}{{4}}-{_HEX}{{12}}", ""),
    ("UUIDs", r"(?<![0-9a-f])[0-9a-f]{6,32}(?![0-9a-f])", "uuid"),
    ("timestamps", r"(?P<kept>\b[IWEF])\d{4} \d\d:\d\d:[\d.]+ +\d+", ""),
    ("timestamps", r"(?<![\d.])20\d\d[-/_.]?\d\d[-/_.]?\d\d"
        r"(?:[T@_ -]*\d\d[-:_.h]?\d\d(?:[-:_.m]?\d\d(?:[-.,_]?\d+)?)?|(?!\d))", "date"),
    ("durations", r"(?P<kept>(?:ETA|(?i:eta|remaining))\W*)\d+(?::\d\d)+", ""),
    ("timestamps", r"(?<![\d:])\d+:\d\d:\d\d(?:[.,]\d+)?(?![\d:])", "clock face"),
    ("timestamps", r"(?<![\d.])\d\d(?::\d\d|([-_]?)\d\d\1\d\d)(?![\d:])", "now"),
    ("timestamps", r"(?<![\d.])\d{10}(?:\d{3}){0,3}(?:\.\d+)?(?!\d)", "epoch"),
    ("rates", rf"{NUMBER} ?(?!(?:[kcm]?m|rad|deg|ft)/)[A-Za-z]* ?{_PER_TIME}\b{_NO_LABEL}", ""),
    ("rates", rf"{NUMBER} ?(?i:fps)\b{_NO_LABEL}", ""),
    ("rates", _labelled(rf"(?i:throughput|(?:fps|per[_ ]sec(?:ond)?|\w+{_PER_TIME}){_ASSIGNED})"),
        ""),
    ("durations", _labelled("ETA") + rf"(?: ?{_UNIT}\b)?", ""),
    ("durations", r"(?P<kept>(?i:elapsed)\W*)\d+:\d\d|\b(?:\d+[hm] ?)+[\d.]+s\b", ""),
    ("durations", rf"(?P<number>{NUMBER})(?: (?=\w+\b{_NO_LABEL}))?{_UNIT}\b", "duration"),
    ("durations", _labelled(rf"(?i:seconds|secs?){_ASSIGNED}"), "duration"),
    ("durations", _labelled(rf"(?i:{_STOPWATCH}|(?<=_)ms{_ASSIGNED})"), "milliseconds"),
    ("durations", rf"(?P<kept>(?:{_STOPWATCH})[\w.]*:[^:]*digest )x[0-9a-f]+", ""),
    ("memory sizes", rf"{NUMBER} ?[KMG]i?B\b{_NO_LABEL}", ""),
    ("process ids", rf"(?P<kept>\b(?i:p?pid|tid|(?:thread|process)[_ ]id){_GAP})\d+(?![\d.])", ""),
    ("process ids", r"(?<![\d.])\d{2,7}(?!\d|\.\d)", "process"),
    ("process ids", r"(?<![\d.])1[2-4]\d{13}(?![\d.])", "thread"),
    ("process ids", r"(?P<kept>(?:PoolWorker|Process|Thread|PoolExecutor)-)\d+(?:[_:]\d+)?", ""),
    ("addresses", rf"(?P<kept> at |localhost:|127\.0\.0\.1:)(?:0x{_HEX}{{6,}}|(?<=:)\d+)", ""),
)
# fmt: on


class Noise:
    """Masks what either of two runs is known to have been dealt, and what could be its times."""

    def __init__(self, runs: Sequence[Outcome], renamed: Iterable[str] = ()) -> None:
        self._windows = [(run.window[0] - _SLACK, run.window[1] + _SLACK) for run in runs]
        self._longest = _MOST_WORKERS * max(run.window[1] - run.window[0] for run in runs)
        processes = {str(pid) for run in runs for pid in run.processes if pid > 1}
        uuids = {each[:6]: each for run in runs for each in run.uuids}
        seconds = list(self._seconds())
        self._in_any_zone = {each % _ZONES for each in seconds}
        moments = (read(at) for at in seconds for read in (time.localtime, time.gmtime))
        clock = {time.strftime("%H%M%S", each) for each in moments}
        clock |= {each[:4] for each in clock}
        days = {
            time.strftime("%Y%m%d", time.gmtime(at + shift))
            for at in {each - each % 3600 for each in seconds}
            for shift in (-_DAY, 0, _DAY)
        }
        tests: dict[str, Callable[[Match], bool]] = {
            "": bool,
            "uuid": lambda m: uuids.get(m[0][:6], "").startswith(m[0]),
            "date": lambda m: re.sub(r"\D", "", m[0])[:8] in days,
            "clock face": self._is_now_or_a_duration,
            "now": lambda m: re.sub(r"\D", "", m[0]) in clock,
            "epoch": lambda m: any(a <= int(m[0][:10]) <= b for a, b in self._windows),
            "duration": lambda m: 0 <= _seconds_in(m) <= self._longest,
            "milliseconds": lambda m: 0 <= _seconds_in(m) <= 1000 * self._longest,
            "process": lambda m: m[0] in processes,
            "thread": lambda m: int(m[0]) % 64 == 0,  # on Linux it is an address
        }
        temporary = {name for run in runs for name in run.temporary}
        names = (*_names("temporary names", temporary), *_names("names of files", set(renamed)))
        self._rules = [
            (kind, re.compile(text), tests[test]) for kind, text, test in (*names, *_RULES)
        ]

    def _seconds(self) -> Iterator[int]:
        for start, end in self._windows:
            yield from range(int(start), int(min(end, start + _DAY)) + 1)
            yield from range(int(start), int(end) + 1, 3600)

    def _is_now_or_a_duration(self, match: Match) -> bool:
        hours, minutes, seconds = map(int, re.split("[:.,]", match[0])[:3])
        total = 3600 * hours + 60 * minutes + seconds
        return total <= self._longest or total % _ZONES in self._in_any_zone

    def masked(self, line: str, found: list[tuple[str, str]] | None = None) -> str:
        """`found` gets the kind and the text of what is masked."""
        before = line
        for kind, pattern, test in self._rules:

            def mask(match: Match, kind: str = kind, test: Callable[[Match], bool] = test) -> str:
                if not test(match):
                    return match[0]
                if found is not None:
                    found.append((kind, match[0]))
                return f"{match.groupdict().get('kept') or ''}\0"

            line = pattern.sub(mask, line)
        # A shorter number is padded with more spaces.
        return line if line == before else re.sub(r" *\0 *", "\0", line)


def _names(kind: str, names: set[str]) -> Iterator[Rule]:
    if names:
        either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)[:5000]))
        yield kind, rf"(?<![\w.-])(?:{either})(?![\w-])", ""


def _seconds_in(match: Match) -> float:
    unit = match.groupdict().get("unit") or "s"
    scales = ("micro", 1e-6), ("milli", 1e-3), ("min", 60), ("m", 1e-3), ("h", 3600), ("s", 1)
    scale = next((size for start, size in scales if unit.startswith(start)), 1e-9)
    return float(match["number"].replace(",", "")) * scale
