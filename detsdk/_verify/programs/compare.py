"""How two runs of a program differ."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from detsdk._verify.compare import excerpts
from detsdk._verify.difference import Difference
from detsdk._verify.programs.noise import NUMBER, Noise
from detsdk._verify.programs.outcome import Listing, Outcome
from detsdk._verify.programs.pairing import pair_files
from detsdk._verify.programs.texts import END, Mark, Texts, Verdict, lines_in

_HEADER = "first lines that only run 1 wrote, taken for a header"
_ONLY_ONE = "written by only one run; delete any cache that later runs read"
KINDS = ("weights", "record", "file", "output")


@dataclass(frozen=True)
class Finding:
    listing: Listing
    #: What each run calls it.
    names: tuple[str, str]
    difference: Difference
    marks: frozenset[Mark]
    step: int | None = None
    holds_nothing_else: bool = False


@dataclass
class Comparison:
    texts: Texts
    #: By the first run's names.
    compared: list[str] = field(default_factory=list)
    #: The one that says most comes first.
    findings: list[Finding] = field(default_factory=list)
    #: The files that were left out, by the reason.
    left_out: dict[str, list[str]] = field(default_factory=dict)
    #: Where each kind of noise was ignored.
    ignored: dict[str, list[str]] = field(default_factory=dict)
    renamed: list[tuple[str, str]] = field(default_factory=list)

    @property
    def differences(self) -> list[Difference]:
        return [each.difference for each in self.findings]

    def excuse(self, reason: str) -> None:
        """A listing whose numbers have all turned out to be times holds no result."""
        for each in self.findings:
            self.ignored.setdefault(reason, []).append(each.names[0])
            if each.holds_nothing_else:
                self.compared.remove(each.names[0])
        self.findings = []

    def add(self, names: tuple[str, str], shown: str, listing: Listing, verdict: Verdict) -> None:
        if verdict.has_results or verdict.first:
            self.compared.append(names[0])
        for kind in sorted(verdict.ignored):
            self.ignored.setdefault(kind, []).append(names[0])
        if verdict.first is None:
            return
        number, ours, theirs = verdict.first
        found = re.match(r"(step|value) (\d+)", theirs if ours == END else ours)
        if listing.kind in ("weights", "record"):
            shown = f"{found[0]} of {shown}" if found else shown
        elif listing.kind == "output":
            shown += f", line {number}"
        difference = Difference(shown, "different", "contents", *excerpts(ours, theirs))
        step = int(found[2]) if found and listing.kind == "weights" else None
        self.findings.append(
            Finding(
                listing, names, difference, frozenset(verdict.marks), step, not verdict.has_others
            )
        )


def compare_runs(
    first: Outcome, latest: Outcome, script: str = "", timed: Collection[str] = ()
) -> Comparison:
    """`script` is the program's text, by which a fixed message is told from a result."""
    runs = first, latest
    pairs = pair_files(*({path: each.digest for path, each in run.files.items()} for run in runs))
    renamed = [(path, other) for path, other in sorted(pairs.items()) if path != other]
    parts = (set(path.split(os.sep)) ^ set(other.split(os.sep)) for path, other in renamed)
    noise = Noise(
        runs, (each for each in itertools.chain(*parts) if not each.isdigit() or each[5:])
    )
    texts = Texts(noise, script, timed, is_concurrent=first.is_concurrent or latest.is_concurrent)
    result = Comparison(texts, left_out=dict(first.ignored), renamed=renamed)
    for name in {**first.results, **latest.results}:
        a, b = first.results.get(name), latest.results.get(name)
        listing = b if a is None or (b is not None and b.mode == "unordered") else a
        assert listing
        paths = first.path_of(a) if a else None, latest.path_of(b) if b else None
        result.add((name, name), name, listing, result.texts.compare_files(paths, listing))
    for path, other in sorted(pairs.items()):
        _compare_files(result, first, latest, path, other)
    _compare_names(result, first, latest, pairs)
    result.findings.sort(
        key=lambda each: (KINDS.index(each.listing.kind), each.step or 0, each.names)
    )
    result.compared.sort(key=lambda name: (name in first.files, not name.startswith("the "), name))
    return result


def _compare_names(
    result: Comparison, first: Outcome, latest: Outcome, pairs: dict[str, str]
) -> None:
    """A name can hold a result, as `epoch3-loss0.25.ckpt` does, and so can a count of files."""

    def differ(what: str, names: tuple[str, str]) -> None:
        difference = Difference(what, "different", "contents", *names)
        listing = first.files.get(names[0]) or latest.files[names[1]]
        result.findings.append(Finding(listing, names, difference, frozenset([Mark("text")])))

    noise = Noise([first, latest]) if result.renamed else None
    for names in result.renamed:
        assert noise
        ours, theirs = (re.findall(r"\d+\.\d+", noise.masked(each)) for each in names)
        if ours != theirs:
            differ("The name of a file", names)
    only = first.files.keys() - pairs.keys(), latest.files.keys() - pairs.values()
    series = [{re.sub(r"\d+", "0", each) for each in run.files} for run in (first, latest)]
    is_counted = any(re.sub(r"\d+", "0", each) in series[1 - n] for n in (0, 1) for each in only[n])
    if all(only) or is_counted:
        differ("The set of files", (min(only[0], default=END), min(only[1], default=END)))
    elif any(only):
        result.left_out[_ONLY_ONE] = sorted(only[0] | only[1])


def _compare_files(
    result: Comparison, first: Outcome, latest: Outcome, path: str, other: str
) -> None:
    a, b = first.files[path], latest.files[other]
    paths, skipped = (first.path_of(a), latest.path_of(b)), 0
    shown = path if path == other else f"{path} (later {other})"
    if b.start:
        shown = f"What is added to {shown}"
    if b.start and not a.start:  # the run that creates the file may begin it with a header
        ours, theirs = (sum(1 for _ in lines_in(each, a)()) for each in paths)
        extra = itertools.islice(lines_in(paths[0], a)(), max(0, ours - theirs))
        if 0 < theirs < ours and not any(re.search(rf"{NUMBER}\b", text) for _, text in extra):
            skipped = ours - theirs
            result.left_out.setdefault(_HEADER, []).append(path)
    result.add((path, other), shown, a, result.texts.compare_files(paths, a, skipped))
