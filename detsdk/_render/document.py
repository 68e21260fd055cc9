from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Section:
    """A table, which is left out when it has no rows."""

    heading: str
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Document:
    verdict: str
    sections: Sequence[Section] = ()

    @property
    def filled_sections(self) -> list[Section]:
        return [section for section in self.sections if section.rows]
