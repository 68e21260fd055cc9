"""The wording of the lock's warnings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from detsdk._contracts.controls import ControlStatus
from detsdk._random.lock_state import not_covered

if TYPE_CHECKING:
    from detsdk._audit.finding import Finding

_WORDING = {
    "too-late": "came too late",
    "drifted": "has drifted",
    "unsupported": "could not be set",
}


def of_reading(name: str, reading: ControlStatus) -> str:
    value = f" ({reading.value})" if reading.value else ""
    return f"{name} {_WORDING[reading.state]}{value}: {reading.detail}."


def of_finding(finding: Finding) -> str:
    return f"{finding.package} {finding.version} has a known fault ({finding.id}). {finding.fix}"


def of_gaps(gaps: Mapping[str, str]) -> list[str]:
    return [not_covered(name, why) for name, why in gaps.items()]
