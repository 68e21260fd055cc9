"""Reading trace format 1, which names its results in English and holds steps as lines of text."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from detsdk._libraries.python.identifiers import PROCESSES, TEMPORARY, UUIDS
from detsdk._observer.events import Gap
from detsdk._receipt.records import WEIGHTS, StepRecord
from detsdk._verify.programs.run_result import EXACT, Listing, ResultKey, RunResult

_TITLE = re.compile(r"(?:the record (?P<record>'.*'|\".*\")|(?P<stream>std\w+))?(?P<rest>.*)")
_LINE = re.compile(
    r"(?:step|value)(?: (?P<step>\d+))?(?P<name>(?:\[.*?\]|[^:\[])*): (?P<digest>.*?)"
    r"(?: \((?P<scope>[0-9a-f]{16})\))?"
)
#: The files that only one of the formats lists.
_READ_OTHERWISE = re.compile(
    r"(^|/)(\.|wandb/|mlruns/)|tfevents|(\.data-\d+-of-\d+|saved_model\.pb|fingerprint\.pb|-wal|-shm)$"
)
_NOT_HELD = "a trace in format 1 does not hold it in full"


def upgraded(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """The manifest as it would be written now."""
    names = {PROCESSES: "processes", TEMPORARY: "temporary", UUIDS: "uuids"}
    modes = {"exact": "ordered", "log": "unordered" if manifest["is_concurrent"] else "ordered"}
    listings = [
        {**each, "key": _key(title, each)._asdict(), "mode": modes.get(each["mode"], each["mode"])}
        for title, each in (*manifest["results"].items(), *manifest["files"].items())
    ]
    gaps = [
        {"place": place, "reason": reason}
        for reason, places in manifest["ignored"].items()
        for place in places
    ]
    return {
        **manifest,
        "clocks": {"time": manifest["window"]},
        "identifiers": {kind: manifest[name] for kind, name in names.items()},
        "addresses": [],
        "listings": listings,
        "gaps": gaps,
    }


def _key(title: str, entry: Mapping[str, Any]) -> ResultKey:
    if entry["kind"] == "file" or not (parts := _TITLE.fullmatch(title)):
        return ResultKey("file", title)
    name = ast.literal_eval(parts["record"]) if parts["record"] else parts["stream"] or ""
    key = ResultKey(entry["kind"], name, entry["rank"], is_native="native" in parts["rest"])
    if "commands" in parts["rest"]:
        return key._replace(origin="commands")
    return key._replace(origin="workers") if re.search("workers|children", parts["rest"]) else key


def reduced(run: RunResult) -> RunResult:
    """The run with only the results that format 1 holds too."""
    kept = {key: each for key, each in run.listings.items() if _is_held(each)}
    gaps = [Gap(str(key), _NOT_HELD) for key in run.listings if key not in kept]
    return replace(run, listings=kept, gaps=[*run.gaps, *gaps])


def _is_held(listing: Listing) -> bool:
    """Whether format 1 holds it. It has no variables, hidden files or links, nor all of stderr."""
    kind, name = listing.key.kind, listing.key.name
    if kind != "file":
        return kind != "variable" and (kind, name) != ("output", "stderr")
    has_contents = re.fullmatch("[0-9a-f]+", listing.digest)
    return bool(has_contents and not _READ_OTHERWISE.search(Path(name).as_posix()))


def convert_records(listings: Iterable[Listing]) -> None:
    """Rewrite the unpacked listings of weights and records as `StepRecord`s."""
    for listing in listings:
        if listing.key.kind in EXACT:
            old = listing.path.rename(listing.path.with_name("text"))
            with old.open("rb") as lines, listing.path.open("w", encoding="ascii") as target:
                texts = (line.decode().removesuffix("\n") for line in lines)
                target.writelines(each.as_line() for each in _records(texts, listing.key))
            old.unlink()


def _records(lines: Iterable[str], key: ResultKey) -> Iterator[StepRecord]:
    """One for each numbered step or value, and one for each line that has no number."""
    parts: Iterator[Any] = map(_LINE.fullmatch, lines)
    by_record = itertools.groupby(parts, lambda each: (each["step"] or object(), each["scope"]))
    for _, group in by_record:
        own = list(group)
        step, scope = int(own[0]["step"] or 0), (own[0]["scope"] or "") if key.origin else None
        if key.kind == "weights":
            yield StepRecord(step, key.rank, {WEIGHTS: own[0]["digest"]}, None, scope)
        else:
            digests = {each["name"]: each["digest"] for each in own}
            yield StepRecord(step, key.rank, digests, key.name, scope)
