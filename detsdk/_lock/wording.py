"""The wording of the lock's warnings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from detsdk._contracts.controls import ControlStatus
from detsdk._random.lock_state import not_covered
from detsdk.errors import Message

if TYPE_CHECKING:
    from detsdk._audit.finding import Finding
    from detsdk._lock.frame import BoundControl

_WORDING = {
    "too-late": Message("{} came too late{}: {}.", code="too-late"),
    "drifted": Message("{} has drifted{}: {}.", code="drifted"),
    "unsupported": Message("{} could not be set{}: {}.", code="unsupported"),
}


def of_reading(name: str, reading: ControlStatus) -> Message:
    value = f" ({reading.value})" if reading.value else ""
    return _WORDING[reading.state].format(name, value, reading.detail)


def of_finding(finding: Finding) -> Message:
    text = f"{finding.package} {finding.version} has a known fault ({finding.id}). {finding.fix}"
    return Message(text, code="known-fault")


def of_conflicts(slots: Iterable[BoundControl]) -> list[Message]:
    texts = [f"{each.spec.name}: {each.conflict}." for each in slots if each.conflict]
    return [Message(text, code="setting-conflict") for text in texts]


def of_gaps(gaps: Mapping[str, str]) -> list[Message]:
    return [not_covered(name, why) for name, why in gaps.items()]
