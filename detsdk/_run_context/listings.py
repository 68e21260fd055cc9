"""The marks in a listing: the lines of text that stand for a run's variables, files and output."""

from __future__ import annotations

from collections.abc import Iterable

#: A line of just this lies between the sections of two threads or tasks.
SECTION = "\x1e"
#: How many of its first values follow a digest.
SAMPLED = 8


def with_sample(digest: str, sample: Iterable[str]) -> str:
    """A digest, and some values by which an experiment can tell that they are measured times."""
    values = " ".join(sample)
    return f"digest x{digest} ~ {values}" if values else f"digest x{digest}"
