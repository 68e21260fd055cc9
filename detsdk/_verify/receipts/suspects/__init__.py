"""The changes between two runs' facts, each with how likely it is to explain their difference.

Each file has one kind of fact. Its `find` takes the `Runs`, and yields each `Suspect`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from detsdk._receipt.reader import Receipt

#: The least scores of a change that is called likely, and of one that is named as the cause.
LIKELY, POSSIBLE = 60, 30
#: The score of a change that is only listed.
IDLE = 0


@dataclass(frozen=True)
class Symptom:
    """The first difference, as far as the steps' digests and numbers tell."""

    #: In the first receipt's count.
    step: int
    #: One of `PARTS`, or "value" for one of `record()`.
    part: str
    rank: str
    tensor: str | None = None
    #: Whether the gap opens by no more than rounding. None if the numbers do not tell.
    is_rounding: bool | None = None
    #: Each run's "loss", "gradient_norm" and "learning_rate" in that step, where it has them.
    numbers: tuple[Mapping[str, float], Mapping[str, float]] = ({}, {})


@dataclass(frozen=True)
class Suspect:
    """One change."""

    #: From `IDLE` to 100.
    score: int
    #: A fixed word, for `Divergence.kind`.
    kind: str
    what: str
    #: None where that run lacks it.
    old: str | None
    new: str | None
    #: Why it matters, or does not.
    reason: str
    fix: str = ""
    #: The change as a clause, if "X was A and is now B" does not fit.
    clause: str = ""
    #: Whether it changes what is computed, and not only how. Its effect is no rounding.
    changes_formula: bool = False


class Run:
    """One run's facts, as they stood at the symptom's step."""

    def __init__(self, receipt: Receipt, symptom: Symptom | None) -> None:
        self.receipt = receipt
        self.facts = [e for e in receipt.facts if symptom is None or e.step <= symptom.step]
        self._rank = symptom.rank if symptom else "0"

    def values(self, kind: str) -> dict[str, list[Any]]:
        """The latest values of each name. Ranks can have several, and the symptom's comes first."""
        latest: dict[str, dict[object, Any]] = {}
        steps: dict[str, int] = {}
        for fact in (each for each in self.facts if each.kind == kind):
            if fact.step > steps.setdefault(fact.name, fact.step):
                steps[fact.name], latest[fact.name] = fact.step, {}
            if fact.step == steps[fact.name]:
                # A process can have several loaders at once, and only one of anything else.
                owner = shown(fact.value) if kind == "workers" else fact.rank
                latest.setdefault(fact.name, {})[owner] = fact.value
        return {
            name: [found[each] for each in sorted(found, key=lambda each: each != self._rank)]
            for name, found in latest.items()
        }

    def since(self, kind: str, name: str) -> int:
        """The step from which a fact has had its latest value."""
        return max((e.step for e in self.facts if (e.kind, e.name) == (kind, name)), default=0)


class Runs:
    """Two runs, and how they differ first."""

    def __init__(self, first: Receipt, second: Receipt, symptom: Symptom | None) -> None:
        self.symptom, self.part = symptom, symptom.part if symptom else "value"
        self.old, self.new = Run(first, symptom), Run(second, symptom)

    def both(self, kind: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Each run's value for each name. Of several, it is one that the other run lacks."""
        olds, news = self.old.values(kind), self.new.values(kind)
        old, new = _telling(olds, news), _telling(news, olds)
        for name in olds.keys() & news.keys():
            if old[name] in news[name] and new[name] in olds[name]:
                new[name] = old[name]
        return old, new

    def by_part(self, otherwise: int, **scores: int) -> int:
        """The score for the part that differs first."""
        return scores.get(self.part, otherwise)


def _telling(own: Mapping[str, list[Any]], other: Mapping[str, list[Any]]) -> dict[str, Any]:
    return {
        name: next((each for each in values if each not in other.get(name, ())), values[0])
        for name, values in own.items()
    }


def changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Each name whose value differs, with both values. None stands for one that is absent."""
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield name, old.get(name), new.get(name)


def without_moved(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
    """Both tables, less the values that have only got another name."""
    gone, come = ({k: v for k, v in a.items() if k not in b} for a, b in ((old, new), (new, old)))
    moved = set(map(repr, gone.values())) & set(map(repr, come.values()))
    return tuple(
        {k: v for k, v in table.items() if not (k in only and repr(v) in moved)}
        for table, only in ((old, gone), (new, come))
    )


def shown(value: object, longest: int = 120) -> str:
    """Any value as a short line of text."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    text = text if text.isprintable() else ascii(text)
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def shown_if_any(value: object) -> str | None:
    """The same, with None for None."""
    return None if value is None else shown(value)
