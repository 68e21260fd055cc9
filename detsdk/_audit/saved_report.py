"""Reading the report that `--against` names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from detsdk._environment import diff, formats
from detsdk._environment.model import Environment
from detsdk._render.report import JSON_FORMAT
from detsdk._system.stored_files import Envelope
from detsdk.errors import describe

_REPORT = Envelope(
    "a report of detsdk's audit",
    "format",
    JSON_FORMAT,
    "Save one with `detsdk audit --format json`.",
)


def read(path: Path) -> Environment:
    """Return the environment that a saved JSON report describes."""
    report = _REPORT.read(path, largest=50_000_000)
    if not {"findings", "environment"} <= report.keys():
        raise _REPORT.foreign(path)
    try:
        findings = [*report["findings"], *report.get("ignored", ())]
        saved = with_known_errors(formats.from_audit_or_reference(report["environment"]), findings)
        diff.changes_between(saved, saved)  # a value of the wrong type fails now, before any probe
    except (LookupError, TypeError, AttributeError) as error:
        raise _REPORT.damaged(path, describe(error)) from None
    return saved


def with_known_errors(host: Environment, findings: Iterable[Mapping[str, Any]]) -> Environment:
    """Return an environment with the errors among its findings, which are as in the JSON.

    Milder findings only repeat that a version differs, and a probe may not have run on both sides.
    """
    sure = (each for each in findings if each.get("match") not in ("probe", "may-install"))
    return replace(host, known_errors=tuple(e["id"] for e in sure if e["severity"] == "error"))
