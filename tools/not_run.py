"""Finds the tests that no environment ran, in what `pytest --outcomes` recorded."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class NotRun:
    """A test that ran nowhere. Unless it has an excuse, that is a fault of the test suite."""

    test: str
    #: Its marker, or "environment" if what it needs is in an environment that was not run.
    excuse: str | None
    reason: str


def not_run(folders: Iterable[Path], absent: Sequence[set[str]] = ()) -> list[NotRun]:
    """`absent` holds the modules that each environment which was not run would have had."""
    outcomes: dict[str, list[dict]] = {}
    for path in sorted(path for folder in folders for path in folder.glob("*.json")):
        for test, outcome in json.loads(path.read_text()).items():
            outcomes.setdefault(test, []).append(outcome)

    found = []
    for test, seen in sorted(outcomes.items()):
        if any(each["ran"] for each in seen):
            continue
        needs, excuse = set(seen[0]["needs"]), seen[0]["excuse"]
        if any(needs <= modules and bool(needs) == bool(modules) for modules in absent):
            excuse = excuse or "environment"
        reasons = sorted({each["reason"] for each in seen if each["reason"]})
        found.append(NotRun(test, excuse, "; ".join(reasons) or "not selected"))
    return found
