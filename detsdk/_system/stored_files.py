"""The envelope of a stored file: the keys that say what it is, and in which format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detsdk._system.toml import read_text
from detsdk.errors import UsageError


@dataclass(frozen=True)
class Envelope:
    """One kind of stored JSON object, and the errors for what is not of that kind."""

    #: What it is called, after "is not": "a reference".
    noun: str
    #: The key that holds the format's number.
    key: str
    #: The format that is written. Every earlier one, from 1, is accepted too.
    format: int
    #: A sentence that says how to get a good one.
    fix: str
    #: Keys that have the same value in every one, where `key` alone could be anybody's.
    marks: Mapping[str, str] = field(default_factory=dict)

    @property
    def header(self) -> dict[str, Any]:
        """The keys with which a new one begins."""
        return {**self.marks, self.key: self.format}

    def holds(self, value: object) -> bool:
        """Return whether a value claims to be of this kind, in any format."""
        return (
            isinstance(value, Mapping)
            and self.key in value
            and all(isinstance(value.get(k), str) and value[k] == v for k, v in self.marks.items())
        )

    def check(self, value: Any, origin: object) -> Mapping[str, Any]:
        """Return a parsed value, if it is of this kind and in a format that can be read."""
        if not self.holds(value):
            raise self.foreign(origin)
        number = value[self.key]
        if type(number) not in (int, float) or not number >= 1:  # a JSON tool may write 1.0
            raise self.damaged(origin, f"its format is {number!r}")
        if number > self.format:
            raise UsageError(
                f"{origin} has format {number}, and this detsdk reads up to {self.format}. "
                "Upgrade detsdk.",
                code="newer-format",
            )
        return dict(value)

    def read(self, path: Path | str, *, largest: int | None = None) -> Mapping[str, Any]:
        """Return the checked contents of a JSON file."""
        text = read_text(path, errors="replace", largest=largest)
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self.damaged(path, error) if self._begins(text) else self.foreign(path) from None
        return self.check(value, path)

    def _begins(self, text: str) -> bool:
        """Return whether text starts as such a file does, even if it is cut off within that."""
        name, value = next(iter(self.header.items()))
        opening = f'{{"{name}":' + (json.dumps(value) if self.marks else "")
        return opening.startswith("".join(text[:200].split())[: len(opening)])

    def foreign(self, origin: object, hint: str = "") -> UsageError:
        """Return the error for something of another kind."""
        return UsageError(f"{origin} is not {self.noun}. {hint or self.fix}", code="foreign-file")

    def damaged(self, origin: object, why: object) -> UsageError:
        """Return the error for one that has been cut short or edited."""
        message = f"{origin} has been cut short or edited: {why}. {self.fix}"
        return UsageError(message, code="damaged-file")
