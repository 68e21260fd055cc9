"""Two versions' files and output, with the same names for files, keys and places in the code."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from detsdk._blame.trace import Location
from detsdk._blame.versions.matching import Matching
from detsdk._blame.versions.shapes import Version
from detsdk._verify.programs.outputs.texts import is_printed
from detsdk._verify.programs.renames.keys import Entry, with_new_keys
from detsdk._verify.programs.run_result import Listing, RunResult

_LARGEST = 16 << 20  # bytes of a listing
_PLACE = re.compile(rb"""([^\s:"'(\[]+\.py):(\d+)""")
_LINE = re.compile(r"""((?:[^'"]|''(?=[ :]))*: )?(.*)""", re.DOTALL)
#: What shows that a listing stands for a checkpoint, and is not a text of the program's.
_CHECKPOINT = re.compile(r"digest x[0-9a-f]{16}|: dict of \d+\n")


def with_paired_outputs(
    runs: tuple[RunResult, RunResult], matching: Matching
) -> tuple[RunResult, RunResult]:
    """The runs with the new version's names in the old one's files and output."""
    old, new = (
        replace(run, listings={k: _placed(each, v, matching) for k, each in run.listings.items()})
        for run, v in zip(runs, (matching.old, matching.new))
    )
    listings, free = dict(old.listings), sorted(new.files.keys() - old.files.keys())
    for name, listing in old.files.items():
        candidates = [name] if name in new.files else free
        found = next((each for each in candidates if _is_same_file(name, each, matching)), None)
        if found is not None:
            free = [each for each in free if each != found]
            theirs = new.files[found]
            del listings[listing.key]
            listings[theirs.key] = _rekeyed(listing, theirs, matching)._replace(key=theirs.key)
    return replace(old, listings=listings), new


def _is_same_file(old: str, new: str, matching: Matching) -> bool:
    """Whether two paths differ only in words that were changed in the code."""
    words = set(re.findall(r"[^\W\d_]+", old)) ^ set(re.findall(r"[^\W\d_]+", new))
    is_alike = re.findall(r"\d+", old) == re.findall(r"\d+", new)
    is_alike &= os.path.splitext(old)[1] == os.path.splitext(new)[1]
    return old == new or (is_alike and bool(words) and all(map(matching.has_changed_use, words)))


def _rekeyed(old: Listing, new: Listing, matching: Matching) -> Listing:
    """An old checkpoint's listing, under the keys that the new one has."""
    if old.digest == new.digest or max(each.path.stat().st_size for each in (old, new)) > _LARGEST:
        return old
    ours, theirs = _entries(old, matching.old), _entries(new, matching.new)
    if (entries := with_new_keys(ours, theirs, matching)) == ours:
        return old
    if old.key.name.endswith(".json"):
        return new if entries == theirs else old
    path = old.path.with_suffix(".rekeyed")
    path.write_bytes("\n".join(map("".join, entries)).encode(errors="surrogateescape"))
    return old._replace(path=path)


def _entries(listing: Listing, version: Version) -> list[Entry]:
    text = listing.path.read_bytes().decode(errors="surrogateescape")
    if listing.key.name.endswith(".json"):
        try:
            return list(_json_entries("", json.loads(text, parse_float=lambda each: ("", each))))
        except (ValueError, RecursionError):  # then its text counts
            return []
    entries = []
    for line in text.split("\n") if _CHECKPOINT.search(text) else ():
        # A string can hold anything, so the keys end where one begins.
        keys, value = _LINE.fullmatch(line).groups("")  # type: ignore[union-attr]
        entries.append((keys + value, "") if value in version.classes else (keys, value))
    return entries


def _json_entries(keys: str, value: object) -> Iterator[Entry]:
    if isinstance(value, (dict, list)):
        yield keys, f"{type(value).__name__} of {len(value)}"
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _json_entries(f"{keys} {key}" if isinstance(value, dict) else keys, item)
    else:
        yield keys, repr(value)


def _placed(listing: Listing, version: Version, matching: Matching) -> Listing:
    """Output in which warnings and logs name a statement's new place, without quoting it."""
    if not is_printed(listing.key):
        return listing
    quoted: set[bytes] = set()

    def moved(found: re.Match[bytes]) -> bytes:
        path, number = Path(os.fsdecode(found[1])), int(found[2][:9])
        for file in version.sources:
            parts = Path(file).parts[-len(path.parts) :]
            if path.parts[-len(parts) :] == parts and (
                statement := version.by_place.get(Location(file, number))
            ):
                quoted.add(f"  {version.sources[file][number - 1].strip()}\n".encode())
                return os.fsencode(str(matching.new_places.get(statement, statement.place)))
        return found[0]

    path = listing.path.with_suffix(".placed")
    with listing.path.open("rb") as lines, path.open("wb") as target:
        for line in lines:
            if line not in quoted:
                target.write(_PLACE.sub(moved, line) if b".py:" in line else line)
    return listing._replace(path=path)
