"""Warning once, or raising under `strict`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from detsdk._audit.finding import Finding
from detsdk._core.controls import Reading
from detsdk._core.errors import DeterminismWarning, DetsdkError
from detsdk._lock.usage import Place, users_place

_WORDING = {
    "too-late": "came too late",
    "drifted": "has drifted",
    "unsupported": "could not be set",
}
_said: set[str] = set()


def of_reading(name: str, reading: Reading) -> str:
    value = f" ({reading.value})" if reading.value else ""
    return f"{name} {_WORDING[reading.state]}{value}: {reading.detail}."


def of_finding(finding: Finding) -> str:
    return f"{finding.package} {finding.version} has a known fault ({finding.id}). {finding.fix}"


def warn_once(messages: Iterable[str], place: Place | None = None) -> None:
    fresh = [message for message in dict.fromkeys(messages) if message not in _said]
    if fresh:
        warnings.warn_explicit("\n".join(fresh), DeterminismWarning, *(place or users_place()))
        _said.update(fresh)  # not if a filter made it an error: then a retry must fail too


def complain(messages: list[str], *, strict: bool) -> None:
    if strict and messages:
        raise DetsdkError("\n".join([*messages, "This is an error because strict is on."]))
    warn_once(messages)
