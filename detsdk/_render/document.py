"""A report's contents, before they are given a form."""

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
    """The verdict, the details behind it, and what the reader should do next."""

    verdict: str
    sections: Sequence[Section] = ()
    next_step: str | None = None
    #: Lines for a shell, which follow the next step and are never wrapped.
    commands: Sequence[str] = ()

    @property
    def filled_sections(self) -> list[Section]:
        """The sections that have rows."""
        return [section for section in self.sections if section.rows]
