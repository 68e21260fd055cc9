"""Appending each fact about a run once."""

from __future__ import annotations

from collections.abc import Iterable

from detsdk._receipt import file_format
from detsdk._receipt.records import Fact
from detsdk._receipt.resuming import START
from detsdk._receipt.writer import ReceiptWriter
from detsdk._system import ranks

_MOST_FACTS = 20_000
#: The kinds that say something of one rank, and not of the job.
_OF_A_RANK = (START, "gap")


class FactLog:
    """Facts can be held back, so that a job that is refused leaves nothing in the receipt."""

    def __init__(self, writer: ReceiptWriter) -> None:
        self._writer = writer
        self._values: dict[tuple[str, str], object] = {}
        self._held: dict[tuple[str, str], Fact] | None = None

    def has(self, kind: str, name: str) -> bool:
        """Whether a fact of this name has been noted."""
        return (kind, name) in self._values

    def note(self, fact: Fact) -> None:
        """Keep a fact, unless its value is the last one of its name."""
        key = fact.kind, fact.name
        is_new = key not in self._values
        if len(self._values) >= _MOST_FACTS if is_new else self._values[key] == fact.value:
            return
        self._values[key] = fact.value
        if self._held is None:
            self._append(fact)
        else:
            self._held[key] = fact

    def hold(self) -> None:
        """Append nothing until `release`."""
        self._held = self._held or {}

    def release(self, step: int, stored: Iterable[Fact]) -> None:
        """Append those of the held facts that differ from the stored ones, as of this step."""
        if self._held is None:
            return
        held, self._held = self._held.values(), None
        # Another rank may have spoken for the job.
        values = {(e.kind, e.name, e.kind in _OF_A_RANK and e.rank): e.value for e in stored}
        for fact in (each._replace(step=step) for each in held):
            key = fact.kind, fact.name, fact.kind in _OF_A_RANK and fact.rank
            before = file_format.fact_line(fact._replace(value=values.get(key)))
            if key not in values or before != file_format.fact_line(fact):
                self._append(fact)

    def _append(self, fact: Fact) -> None:
        """Append a fact, unless another rank or worker has just said the same of the job."""
        line = file_format.fact_line(fact)
        has_company = ranks.has_peers() or ranks.is_worker() or ranks.is_forked()
        is_shared = has_company and fact.kind not in _OF_A_RANK
        self._writer.append(line, unless=line[: line.rindex(b'"rank":')] if is_shared else None)
