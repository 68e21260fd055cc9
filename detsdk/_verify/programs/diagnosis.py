"""What two traced runs of a program say about their difference."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import linecache
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from detsdk._verify.blame.explanation import Explanation, explain
from detsdk._verify.blame.flow import Flow, Link
from detsdk._verify.blame.pairs import Pair
from detsdk._verify.blame.search import Search
from detsdk._verify.blame.store import Store
from detsdk._verify.programs.compare import Comparison, Finding
from detsdk._verify.programs.outcome import Listing, Outcome
from detsdk._verify.programs.texts import Mark, numbered
from detsdk._verify.tracing.fingerprints import of_file

_MOST_RESULTS, _MOST_WRITES = 20, 5000
_STREAMS = {"stdout": Listing("output", "ordered", ""), "stderr": Listing("output", "log", "")}


@dataclass(frozen=True)
class Diagnosis:
    explanation: Explanation | None
    #: What the difference is, if it is no result's.
    excuse: str | None
    problems: tuple[str, ...]


def source_lines(outcome: Outcome, file: str) -> Sequence[str]:
    if outcome.sources is not None:
        return outcome.sources.get(file, ())
    return [line.rstrip("\r\n") for line in linecache.getlines(os.path.join(outcome.home, file))]


def diagnose(
    runs: tuple[Outcome, Outcome], comparison: Comparison, *, are_far_apart: bool = False
) -> Diagnosis:
    """`are_far_apart` if they were made on other machines, builds or settings."""
    path = runs[1].folder / "traces.sqlite"
    with contextlib.closing((store := Store(path, [each.traces() for each in runs])).db):
        search = Search(store, Flow(store))
        search.run(sinks := list(_sinks(search, comparison)))
        explanation = explain(search, lambda file: source_lines(runs[0], file))
        excuse = _excuse(search, comparison, has_sinks=bool(sinks))
    path.unlink()
    if explanation is not None:
        divergence = dataclasses.replace(explanation.divergence, step=comparison.findings[0].step)
        if are_far_apart and divergence.kind in ("kernel", "library", "compiled"):
            cure = "use the same builds, CPU and settings; the notes say how these differ"
            divergence = dataclasses.replace(divergence, cure=cure)
        explanation = dataclasses.replace(explanation, divergence=divergence)
    return Diagnosis(explanation, excuse, tuple(dict.fromkeys(store.problems)))


def _excuse(search: Search, comparison: Comparison, *, has_sinks: bool) -> str | None:
    kinds = {mark.kind for each in comparison.findings for mark in each.marks}
    if kinds == {"order"} and not has_sinks:
        threads = {each.event.thread for each in search.store.with_role("said")}
        is_printed = all(each.listing.kind == "output" for each in comparison.findings)
        return "the order of lines from threads" if is_printed and len(threads) > 1 else None
    if search.origin is None or not kinds <= {"number", "doubtful"}:
        return None
    is_time = search.is_only_timing or (kinds == {"doubtful"} and search.is_only_reported)
    return "numbers that a trace shows to be times" if is_time else None


def covers(traced: Comparison, seen: Comparison) -> bool:
    """Whether the traced runs differ wherever the plain ones did, so that their excuse holds."""

    def places(comparison: Comparison) -> set[tuple[str, Mark]]:
        return {(each.listing.kind, mark) for each in comparison.findings for mark in each.marks}

    return places(seen) <= places(traced)


def _sinks(search: Search, comparison: Comparison) -> Iterator[Link]:
    """The events that make the results which differ. Weights say more than what is printed."""
    kind = comparison.findings[0].listing.kind
    if kind in ("weights", "record"):
        results = search.store.with_role("step" if kind == "weights" else "record", differing=True)
        firsts = {
            each.event.thread: each
            for each in reversed(list(itertools.islice(results, _MOST_RESULTS)))
        }
        yield from (Link(each.event.key, is_weighty=True) for each in firsts.values())
        return
    for finding in comparison.findings:
        if finding.listing.kind == "file":
            yield from _writers(search, finding)
    if any(each.listing.kind == "output" for each in comparison.findings):
        for pair in search.store.with_role("said"):
            if _says_otherwise(pair, comparison):
                yield Link(pair.event.key)


def _says_otherwise(pair: Pair, comparison: Comparison) -> bool:
    for stream, listing in _STREAMS.items():
        a, b = (each.facts.get("said", {}).get(stream, "") if each else "" for each in pair)
        is_found = any(each.names[0].startswith(stream) for each in comparison.findings)
        if is_found and a != b:
            ours, theirs = (list(numbered(text.split("\n"), listing)) for text in (a, b))
            if comparison.texts.compare(ours.__iter__, theirs.__iter__, listing).first:
                return True
    return False


def _writers(search: Search, finding: Finding) -> list[Link]:
    keys: list[int] = []
    for side, name in enumerate(finding.names):
        identity = of_file(name, None).identity
        writes = search.store.to_object(side, identity, 2**63 - 1)
        keys += [each.key for each in itertools.islice(writes, _MOST_WRITES)]
    return list(map(Link, search.flow.likeliest_writers(keys)))
