from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from detsdk._audit.advisory import SEVERITIES
from detsdk._audit.finding import Finding, section_for
from detsdk._render.document import Document, Section
from detsdk._render.report import Report, count


@dataclass(frozen=True, repr=False)
class AuditReport(Report):
    """The environment, and the advisories that match it, worst first."""

    environment: Mapping[str, Any]
    findings: tuple[Finding, ...]
    fail_on: str

    @property
    def ok(self) -> bool:
        """Whether no finding is as severe as `fail_on`."""
        failing = SEVERITIES[: SEVERITIES.index(self.fail_on) + 1]
        return not any(finding.severity in failing for finding in self.findings)

    def _document(self) -> Document:
        libraries = self.environment["libraries"]
        untried = any(library["imports"] is None for library in libraries)
        hint = " (* read from its files; --builds imports it)" if untried else ""
        sections = [
            *map(section_for, self.findings),
            Section("Machine", list(_machine_rows(self.environment))),
            Section(f"Libraries{hint}", [_library_row(library) for library in libraries]),
            Section("BLAS and OpenMP", [_pool_row(pool) for pool in self.environment["blas"]]),
            Section("Variables", list(self.environment["variables"].items())),
        ]
        return Document(self._verdict(), sections)

    def _verdict(self) -> str:
        tally = Counter(finding.severity for finding in self.findings)
        found = ", ".join(count(number, severity) for severity, number in tally.items())
        parts = [found or "no advisory matches"]
        for library in self.environment["libraries"]:
            if library["import_error"]:
                parts.append(f"{library['name']} fails to import")
        return f"Audit {'ok' if self.ok else 'failed'}: {'; '.join(parts)}."


def _machine_rows(environment: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Python", "{implementation} {version}, {executable}".format(**environment["python"])
    yield "System", "{name} {release}, {machine}".format(**environment["system"])
    cpu = environment["cpu"]
    yield "CPU", f"{cpu['model']}, {count(cpu['usable_cores'], 'usable core')}"
    yield "Features", " ".join(cpu["features"]) or "unknown"
    for gpu in environment["gpus"]:
        yield "GPU", "{name}, {memory}, driver {driver}".format(**gpu)
    if environment["gpu_note"]:
        yield "GPU", environment["gpu_note"]


def _library_row(library: Mapping[str, Any]) -> tuple[str, str, str]:
    facts = [
        name if value is True else f"{name} {value}"
        for name, value in library["build"].items()
        if value
    ]
    if library["build"].get("cuda") is False:
        facts.insert(0, "no CUDA")
    error = library["import_error"]
    name = library["package"] + ("*" if library["imports"] is None else "")
    text = f"fails to import: {error}" if error else ", ".join(facts)
    return name, library["version"] or "unknown", text


def _pool_row(pool: Mapping[str, Any]) -> tuple[str, str, str]:
    facts = [pool["kernel"] and f"{pool['kernel']} kernel", count(pool["threads"], "thread")]
    text = f"{', '.join(filter(None, facts))}; loaded by {pool['loaded_by']}"
    return pool["name"], pool["version"] or "", text
