"""How two runs of a program differ."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from detsdk._values.compare import excerpts
from detsdk._values.difference import Difference
from detsdk._verify.programs.outputs.lines import MEASUREMENTS, TEXT, Lines, Mark, Marks
from detsdk._verify.programs.outputs.pairing import pair_files
from detsdk._verify.programs.outputs.progress import PROGRESS
from detsdk._verify.programs.outputs.texts import END, Texts, Verdict, is_printed
from detsdk._verify.programs.run_result import Listing, RunResult

KINDS = ("weights", "record", "file", "output", "variable")
NATIVE = " from native code"
LEFTOVERS = "single whole numbers and strings"
_SINGLE = re.compile(r"(\w+\(\): )?\w+: (-?\d+|'.*'|\".*\")")
_FILE_NAMES = "the names of files"
_MOST_VARIABLES = 20


@dataclass(frozen=True)
class Finding:
    listing: Listing
    #: What each run calls it.
    names: tuple[str, str]
    #: What the report calls it.
    title: str
    verdict: Verdict

    @property
    def is_exact(self) -> bool:
        """Whether nothing could excuse it."""
        return self.listing.kind in ("weights", "record")

    @property
    def step(self) -> int | None:
        found = self._numbered()
        return int(found[2]) if found and self.listing.kind == "weights" else None

    def _numbered(self) -> re.Match[str] | None:
        _, ours, theirs = next(iter(self.verdict.firsts.values()))
        return re.match(r"(step|value) (\d+)", theirs if ours == END else ours)

    def variables(self) -> dict[str, tuple[str, str]]:
        """The places in the final values that differ, each with its value in each run."""
        found: dict[str, tuple[str, str]] = {}
        for _, *lines in self.verdict.firsts.values():
            parts = [re.fullmatch(r"((?:\w+\(\): )?.*?): (.*)", each) for each in lines]
            ours, theirs = (each[2] if each else END for each in parts)
            found.setdefault(next(each[1] for each in parts if each), (ours, theirs))
        return found

    def differences(self) -> Iterator[Difference]:
        number, ours, theirs = next(iter(self.verdict.firsts.values()))
        shown = {self.title: (ours, theirs)}
        if self.listing.kind == "variable":
            places = list(self.variables().items())[:_MOST_VARIABLES]
            shown = {f"{place} in {self.title}": values for place, values in places}
        elif self.listing.kind == "output":
            shown = {f"{self.title}, line {number}": (ours, theirs)}
        elif self.is_exact and (found := self._numbered()):
            shown = {f"{found[0]} of {self.title}": (ours, theirs)}
        for title, values in shown.items():
            yield Difference(title, "different", "contents", *excerpts(*map(_readable, values)))


@dataclass
class Comparison:
    texts: Texts
    #: By the first run's names.
    compared: list[str] = field(default_factory=list)
    #: The one that says most comes first.
    findings: list[Finding] = field(default_factory=list)
    #: Where each kind of difference was excused.
    excused: dict[str, list[str]] = field(default_factory=dict)

    @property
    def differences(self) -> list[Difference]:
        return [each for finding in self.findings for each in finding.differences()]

    @property
    def needs_replay(self) -> bool:
        """Whether it has differences that the clock may have caused."""
        return bool(self.findings or self.excused.keys() & {MEASUREMENTS, PROGRESS})

    def excuse(self, reason: str, marks: Collection[tuple[str, Mark]] | None = None) -> None:
        """Take away the findings in these places of these listings, or all of them."""
        remaining = []
        for finding in self.findings:
            name, verdict = finding.names[0], finding.verdict
            firsts = {
                mark: first
                for mark, first in verdict.firsts.items()
                if marks is not None and (name, mark) not in marks
            }
            if len(firsts) < len(verdict.firsts):
                self.excused.setdefault(reason, []).append(name)
            if firsts:
                remaining.append(replace(finding, verdict=replace(verdict, firsts=firsts)))
            elif not verdict.has_results and name in self.compared:
                self.compared.remove(name)
        self.findings = remaining

    def without_leftovers(self) -> Comparison:
        """Excuse variables such as a loop's last index, if only they differ beside arrays."""
        if all(
            each.listing.kind == "variable"
            and each.verdict.has_results
            and all(
                _SINGLE.fullmatch(line)
                for _, *both in each.verdict.firsts.values()
                for line in both
            )
            for each in self.findings
        ):
            self.excuse(LEFTOVERS)
        return self

    def add(self, finding: Finding) -> None:
        name, verdict = finding.names[0], finding.verdict
        # A native library's banner is compared, but shows nothing about the program's work.
        if verdict.firsts or (verdict.has_results and not name.endswith(NATIVE)):
            self.compared.append(name)
        for kind in sorted(verdict.marks.excused):
            self.excused.setdefault(kind, []).append(name)
        if verdict.firsts:
            self.findings.append(finding)


def compare_runs(
    first: RunResult,
    latest: RunResult,
    script: str = "",
    timed: Collection[str] = (),
    *,
    sets_measurements_aside: bool,
) -> Comparison:
    """`script` is the program's text, by which a fixed message is told from a result."""
    lines = Lines((first, latest), sets_measurements_aside=sets_measurements_aside)
    texts = Texts(lines, script, timed)
    result = Comparison(texts)
    for name in {**first.results, **latest.results}:
        a, b = first.results.get(name), latest.results.get(name)
        listing = b if a is None or (b is not None and b.mode == "unordered") else a
        assert listing
        paths = first.path_of(a) if a else None, latest.path_of(b) if b else None
        result.add(Finding(listing, (name, name), name, texts.compare_files(paths, listing)))
    _compare_files(result, first, latest)
    result.findings.sort(
        key=lambda each: (KINDS.index(each.listing.kind), each.step or 0, each.names)
    )
    result.compared.sort(key=lambda name: (name in first.files, not name.startswith("the "), name))
    return result


def paired_files(first: RunResult, latest: RunResult, lines: Lines) -> dict[str, str]:
    def order(side: int, name: str) -> list[int]:
        return [rank for *_, rank in lines.handed[side].names_in(name)]

    return pair_files(
        first.files, latest.files, lambda side, name: lines.wording_of(name, side), order
    )


def _compare_files(result: Comparison, first: RunResult, latest: RunResult) -> None:
    texts = result.texts
    pairs = paired_files(first, latest, texts.lines)
    for path, other in sorted(pairs.items()):
        a, b = first.files[path], latest.files[other]
        paths = (
            first.path_of(a),
            (first if a.digest == b.digest else latest).path_of(a if a.digest == b.digest else b),
        )
        verdict = texts.compare_files(paths, a, os.path.basename(path))
        result.add(
            Finding(a, (path, other), path if path == other else f"{path} (later {other})", verdict)
        )
        if path != other:  # a name can hold a result, as `epoch3-loss0.25.ckpt` does
            marks = texts.lines.compare(path, other)
            for kind in marks.excused:
                result.excused.setdefault(kind, []).append(_FILE_NAMES)
            if marks.unexplained:
                result.findings.append(_of_names(a, (path, other), "The name of a file", marks))
    only = first.files.keys() - pairs.keys(), latest.files.keys() - pairs.values()
    if any(only):
        names = min(only[0], default=END), min(only[1], default=END)
        listing = first.files.get(names[0]) or latest.files[names[1]]
        result.findings.append(_of_names(listing, names, "The set of files", Marks.at(TEXT)))


def _of_names(listing: Listing, names: tuple[str, str], title: str, marks: Marks) -> Finding:
    return Finding(
        listing, names, title, Verdict(dict.fromkeys(marks.unexplained, (1, *names)), marks, True)
    )


def more_often(first: RunResult, second: RunResult, texts: Texts) -> set[str]:
    """The wordings of which the second run has printed or logged more lines than the first."""
    pairs = [(name, name, first.results, second.results) for name in second.results]
    pairs += [
        (*each, first.files, second.files)
        for each in paired_files(first, second, texts.lines).items()
    ]
    found: set[str] = set()
    for name, other, ours, theirs in pairs:
        if is_printed(theirs[other], other):
            before = texts.wordings(first.path_of(ours[name]) if name in ours else None, 0)
            found |= set(texts.wordings(second.path_of(theirs[other]), 1) - before)
    return found


def _readable(text: str) -> str:
    return text.strip("\0").partition(" ~ ")[0] if "digest x" in text else text.strip("\0")
