"""A receipt's lines. docs/reference/formats.md describes them."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from detsdk._contracts.steps import PARTS
from detsdk._receipt.records import VALUE, Fact, SeriesKey, StepRecord
from detsdk._system.stored_files import Envelope

RECEIPT = Envelope(
    "a receipt",
    "format",
    1,
    fix="Make one with `detsdk run --receipt FILE`, under a name that is not taken.",
    marks={"kind": "detsdk-receipt"},
)
NUMBERS = ("loss", "gradient_norm", "learning_rate", "after_step")
#: A longer line counts as damaged, so that no file can fill the memory.
LONGEST_LINE = 1 << 26
_LONGEST_HEADER = 1 << 12
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=str).encode

Names = Mapping[str, Sequence[str]]


def _line(entry: Mapping[str, object]) -> bytes:
    return f"{_encode(entry)}\n".encode()


HEADER = _line(RECEIPT.header)


def check_header(file: BinaryIO, origin: object) -> None:
    """Read a file's first line, and raise unless it is that of a receipt that can be read."""
    line = file.readline(_LONGEST_HEADER)
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        if HEADER.startswith(line):
            raise RECEIPT.damaged(origin, "it ends before its first line does") from None
        raise RECEIPT.foreign(origin) from None
    RECEIPT.check(header, origin)


def _fields(series: SeriesKey) -> dict[str, str]:
    return {name: value for name, value in series._asdict().items() if value is not None}


def series_of(entry: Mapping[str, Any]) -> SeriesKey:
    """The series that a parsed line belongs to. Raises ValueError if it names none."""
    series = SeriesKey(*map(entry.get, SeriesKey._fields))
    if series.rank is None or not all(isinstance(each, str) for each in _fields(series).values()):
        raise ValueError("a line has no rank, or one that is not a text")
    return series


def step_line(record: StepRecord, names: int) -> bytes:
    """A record's line, which refers to the `names_line` of this number."""
    numbers = {name: _plain(record.numbers[name]) for name in NUMBERS if name in record.numbers}
    parts = {part: record.parts[part] for part in (*PARTS, VALUE) if part in record.parts}
    head = {"step": record.step, **_fields(record.series)}
    return _line({**head, **numbers, "names": names, "digests": parts})


def record_of(entry: Mapping[str, Any], names: Names) -> StepRecord:
    """The record of a parsed `step_line`."""
    rank, scope, name = series_of(entry)
    numbers = {each: float(entry[each]) for each in NUMBERS if each in entry}
    parts = {part: text + "" for part, text in entry["digests"].items()}
    own = {part: names[part] for part in parts}
    return StepRecord(entry["step"], rank, {}, name, scope, parts, own, numbers)


def names_line(series: SeriesKey, number: int, names: Names) -> bytes:
    """The names of the tensors. A part with the same ones as the weights just says so."""
    weights = names.get("weights")
    parts = {p: "weights" if n == weights and p != "weights" else n for p, n in names.items()}
    return _line({"names": number, **_fields(series), "parts": parts})


def names_of(entry: Mapping[str, Any]) -> Names:
    """The names of a parsed `names_line`."""
    parts = entry["parts"]
    return {p: tuple(map(str, parts[n] if isinstance(n, str) else n)) for p, n in parts.items()}


def fact_line(fact: Fact) -> bytes:
    """A fact's line."""
    kind, name, value, step, rank = fact
    return _line({"fact": kind, "name": name, "value": _plain(value), "from": step, "rank": rank})


def fact_of(entry: Mapping[str, Any]) -> Fact:
    """The fact of a parsed `fact_line`."""
    kind, name, rank = (entry[each] + "" for each in ("fact", "name", "rank"))
    return Fact(kind, name, entry["value"], int(entry["from"]), rank)


def end_line(series: SeriesKey, step: int) -> bytes:
    """The line that says that a process has ended without an error, after this step."""
    return _line({"end": step, **_fields(series)})


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become "nan", "inf" and "-inf"."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, (list, tuple)) else value
