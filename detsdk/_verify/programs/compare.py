"""How two runs of a program differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from detsdk._receipt.mismatch import (
    ALL_PARTS,
    RESULTS,
    Entry,
    Mismatch,
    PartDifference,
    first_mismatch,
    unordered_mismatch,
)
from detsdk._receipt.records import records_in
from detsdk._values.compare import excerpts
from detsdk._values.difference import Difference
from detsdk._verify.programs.outputs.benign import Benign
from detsdk._verify.programs.outputs.lines import TEXT, Lines, Mark, Marks
from detsdk._verify.programs.outputs.pairing import pair_files
from detsdk._verify.programs.outputs.texts import END, LinePair, TextDiff, Texts, is_printed
from detsdk._verify.programs.outputs.variables import compare_variables
from detsdk._verify.programs.run_result import (
    EXACT,
    KINDS,
    Kind,
    Listing,
    ResultKey,
    RunResult,
    of_rank,
)

_FILE_NAMES = "the names of files"
_MOST_VARIABLES = 20


@dataclass(frozen=True)
class Finding:
    """A difference between two runs in a file, an output or the final values."""

    key: ResultKey
    diff: TextDiff
    #: What the later run calls a file.
    later_name: str = ""
    #: What the report calls it, if not by its key.
    title: str = ""

    def differences(self) -> Iterator[Difference]:
        """The finding as a report gives it."""
        title, first = self.title or str(self.key), next(iter(self.diff.firsts.values()))
        if self.key.kind == "variable":
            by_place: dict[str, LinePair] = {}
            for each in self.diff.firsts.values():
                by_place.setdefault(each.place, each)
            for place, each in list(by_place.items())[:_MOST_VARIABLES]:
                found = _difference(f"{place} in {title}", each.ours, each.theirs)
                heading = f"The variable `{place}`{of_rank(self.key.rank)} differs at the end"
                yield replace(found, _heading=heading)
        else:
            line = f", line {first.number}" if self.key.kind == "output" else ""
            yield _difference(title + line, first.ours, first.theirs)

    @property
    def is_leftover(self) -> bool:
        """Whether it is only in single whole numbers and strings, in final values with arrays."""
        return self.diff.has_results and all(each.is_single for each in self.diff.firsts.values())


@dataclass
class Comparison:
    """All that differs between two runs, and what was compared and excused."""

    texts: Texts
    #: By the first run's keys.
    compared: list[ResultKey] = field(default_factory=list)
    #: In the weights and records, where no difference is benign. The most telling is first.
    mismatches: list[tuple[ResultKey, Mismatch]] = field(default_factory=list)
    #: In everything else, in the same order.
    findings: list[Finding] = field(default_factory=list)
    #: What the report calls the places where each kind of difference was excused.
    excused: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def differs(self) -> bool:
        """Whether any difference remains."""
        return bool(self.mismatches or self.findings)

    @property
    def kind(self) -> Kind:
        """The kind of the result whose difference says most."""
        return self.mismatches[0][0].kind if self.mismatches else self.findings[0].key.kind

    @property
    def step(self) -> int | None:
        """The first optimizer step whose results differ."""
        return next((each.step for key, each in self.mismatches if key.kind == "weights"), None)

    @property
    def difference(self) -> PartDifference | None:
        """What differs first in that step, if the records tell."""
        return next((e.difference for key, e in self.mismatches if key.kind == "weights"), None)

    @property
    def places(self) -> set[tuple[ResultKey, Mark]]:
        """Where the findings are."""
        return {(each.key, mark) for each in self.findings for mark in each.diff.firsts}

    @property
    def needs_replay(self) -> bool:
        """Whether it has differences, and the clock may have caused them all."""
        is_timed = bool(self.excused.keys() & {Benign.MEASUREMENTS, Benign.PROGRESS})
        return not self.mismatches and (is_timed or bool(self.findings))

    def differences(self) -> list[Difference]:
        """The mismatches and findings as a report gives them."""
        exact = [_of_mismatch(*each) for each in self.mismatches]
        return [*exact, *(each for finding in self.findings for each in finding.differences())]

    def set_aside(
        self, reason: Benign, places: Collection[tuple[ResultKey, Mark]] | None = None
    ) -> None:
        """Take away the findings in these places, or all of them."""
        remaining = []
        for finding in self.findings:
            key, diff = finding.key, finding.diff
            firsts = {
                mark: first
                for mark, first in diff.firsts.items()
                if places is not None and (key, mark) not in places
            }
            if len(firsts) < len(diff.firsts):
                self.excused[reason].append(str(key))
            if firsts:
                remaining.append(replace(finding, diff=replace(diff, firsts=firsts)))
            elif not diff.has_results and key in self.compared:
                self.compared.remove(key)
        self.findings = remaining

    def without_leftovers(self) -> Comparison:
        """Itself, with variables such as a loop's last index excused if nothing else differs."""
        if not self.mismatches and all(each.is_leftover for each in self.findings):
            self.set_aside(Benign.LEFTOVERS)
        return self

    def _add(self, finding: Finding) -> None:
        key, diff = finding.key, finding.diff
        # A native library's banner is compared, but shows nothing about the program's work.
        if diff.firsts or (diff.has_results and not key.is_native):
            self.compared.append(key)
        for reason in sorted(diff.marks.excused):
            self.excused[reason].append(str(key))
        if diff.firsts:
            self.findings.append(finding)


def compare_runs(
    first: RunResult,
    latest: RunResult,
    script: str = "",
    timed: Collection[str] = (),
    *,
    sets_measurements_aside: bool,
) -> Comparison:
    """How the latest run differs from the first. `Texts` and `Lines` explain the options."""
    lines = Lines((first.inputs, latest.inputs), sets_measurements_aside=sets_measurements_aside)
    result = Comparison(Texts(lines, script, timed))
    for key, listing in {**latest.listings, **first.listings}.items():
        a, b = first.listings.get(key), latest.listings.get(key)
        paths = a.path if a else None, b.path if b else None
        if key.kind in EXACT:
            result.compared.append(key)
            # A step is traced alone because its receipts differ, which can be in any part.
            parts = ALL_PARTS if first.observed.only_step else RESULTS
            find = unordered_mismatch if key.origin else partial(first_mismatch, parts=parts)
            if mismatch := find(*map(records_in, paths)):
                result.mismatches.append((key, mismatch))
        elif key.kind == "variable":
            result._add(Finding(key, compare_variables(result.texts, *paths)))
        elif key.kind == "output":
            listing = b if b and b.mode == "unordered" else listing
            result._add(Finding(key, result.texts.compare_files(paths, listing)))
    _compare_files(result, first, latest)
    result.mismatches.sort(key=lambda each: _order(*each))
    result.findings.sort(key=lambda f: (KINDS.index(f.key.kind), str(f.key), f.later_name))
    result.compared.sort(key=lambda key: (key.kind == "file", key.kind == "output", str(key)))
    return result


def _order(key: ResultKey, mismatch: Mismatch) -> tuple[int, int, int, str]:
    """One rank's data makes the gradients of all differ in the same step, and so comes first."""
    part = ALL_PARTS.index(mismatch.difference.part) if mismatch.difference else len(ALL_PARTS)
    return KINDS.index(key.kind), mismatch.step or 0, part, str(key)


def _paired_files(
    first: RunResult, latest: RunResult, lines: Lines
) -> list[tuple[Listing, Listing]]:
    def order(side: int, name: str) -> list[int]:
        return [each.number for each in lines.known[side].names_in(name)]

    def wording(side: int, name: str) -> str:
        return lines.bare(name, side).wording

    pairs = pair_files(first.files, latest.files, wording, order)
    return [(first.files[path], latest.files[other]) for path, other in sorted(pairs.items())]


def _compare_files(result: Comparison, first: RunResult, latest: RunResult) -> None:
    texts = result.texts
    pairs = _paired_files(first, latest, texts.lines)
    for a, b in pairs:
        path, other = a.key.name, b.key.name
        diff = texts.compare_files((a.path, a.path if a.digest == b.digest else b.path), a)
        result._add(Finding(a.key, diff, other, "" if path == other else f"{path} (later {other})"))
        if path != other:  # a name can hold a result, as `epoch3-loss0.25.ckpt` does
            marks = texts.lines.compare(path, other)
            for reason in marks.excused:
                result.excused[reason].append(_FILE_NAMES)
            if marks.unexplained:
                result.findings.append(_of_names(path, other, "The name of a file", marks))
    ours = first.files.keys() - {a.key.name for a, _ in pairs}
    theirs = latest.files.keys() - {b.key.name for _, b in pairs}
    if ours or theirs:
        names = min(ours, default=END), min(theirs, default=END)
        result.findings.append(_of_names(*names, "The set of files", Marks.at(TEXT)))


def _of_names(ours: str, theirs: str, title: str, marks: Marks) -> Finding:
    firsts = dict.fromkeys(marks.unexplained, LinePair(1, ours, theirs))
    return Finding(ResultKey("file", ours), TextDiff(firsts, marks, True), theirs, title)


def more_often(first: RunResult, second: RunResult) -> frozenset[str]:
    """The wordings of which the second run has printed or logged more lines than the first."""
    texts = Texts(Lines((first.inputs, second.inputs), sets_measurements_aside=True))
    others = (each for each in second.listings.values() if each.key.kind != "file")
    pairs = [(first.listings.get(each.key), each) for each in others]
    return frozenset(
        wording
        for a, b in (*pairs, *_paired_files(first, second, texts.lines))
        if is_printed(b.key)
        for wording in texts.wordings(b.path, 1) - texts.wordings(a.path if a else None, 0)
    )


def _of_mismatch(key: ResultKey, mismatch: Mismatch) -> Difference:
    def label(step: int | None) -> str:
        return ("step" if key.kind == "weights" else "value") + (f" {step}" if step else "")

    def text(entry: Entry | None) -> str:
        if entry is None:
            return END
        return f"{label(entry.step)}{entry.name * (key.kind == 'record')}: {entry.digest}"

    found, entry = mismatch.difference, mismatch.second
    what = str(key)
    if found and entry and entry.name in RESULTS:
        what = what.replace("weights", entry.name, 1)
    title = f"{label(mismatch.step)} of {what}" if mismatch.step else what
    difference = _difference(title, text(mismatch.first), text(mismatch.second))
    if not (found and entry and found.tensor) or found.part == "loss":
        return difference
    earlier = "generator" if found.part == "random" else found.part
    after = (
        f"first in `{found.tensor}`"
        if found.part == entry.name
        else f"after the {earlier} (`{found.tensor}`)"
    )
    return replace(difference, _heading=f"{title} differs, {after}")


def _difference(title: str, ours: str, theirs: str) -> Difference:
    """Without the samples that follow digests."""
    texts = (t.partition(" ~ ")[0] if "digest x" in t else t for t in (ours, theirs))
    return Difference(title, "different", "contents", *excerpts(*(t.strip("\0") for t in texts)))
