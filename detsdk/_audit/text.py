"""An audit report for people: the verdict, what fails it in full, and the rest in brief."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from detsdk._audit.advisory import SEVERITIES
from detsdk._audit.finding import Finding, section_for, subject_of
from detsdk._render.document import Document, Section
from detsdk._render.report import count

if TYPE_CHECKING:
    from detsdk._audit.report import AuditReport
    from detsdk._audit.requirements.parsed import LineNote

_MOST_ROWS = 20


def document(report: AuditReport, in_full: Sequence[Finding]) -> Document:
    possible = [each for each in report.findings if each.match == "may-install"]
    certain = [each for each in report.findings if each.match != "may-install"]
    brief = [each for each in certain if each not in in_full and each.severity != "error"]
    failed = [each for each in report.probes or () if each.failed]
    ignored = [(subject_of(each), f"{each.id}: {each.ignored}") for each in report.ignored]
    sections = [
        *(section_for(each) for each in certain if each not in brief),
        Section("Lines that were not understood", _remark_rows(report.unread)),
        *_differences(report),
        *(
            Section(f"{severity.title()}s", _brief_rows(brief, severity))
            for severity in SEVERITIES[1:]
        ),
        Section("Ranges that may install a bad release", _possible_rows(possible)),
        *(section_for(each) for each in possible if each in in_full),
        Section("Probes that gave no answer", [(each.id, each.detail) for each in failed]),
        Section("Ignored", ignored),
        Section("Not audited", _remark_rows(report.notes)),
        *([] if report.files else _environment(report.environment)),
    ]
    return Document(_verdict(report, certain, possible), sections)


def _tally(findings: Sequence[Finding]) -> str:
    faults = dict.fromkeys((each.severity, each.id) for each in findings)
    tally = Counter(severity for severity, _ in faults)
    return ", ".join(count(number, severity) for severity, number in tally.items())


def _verdict(report: AuditReport, certain: list[Finding], possible: list[Finding]) -> str:
    environment = report.environment
    parts = [_tally(certain) or ("no certain match" if possible else "no advisory matches")]
    if report.files:
        parts[0] += f" in {count(len(environment['packages']), 'package')}"
    parts += [f"may install {_tally(possible)}"] if possible else []
    parts += [f"{len(report.ignored)} ignored"] if report.ignored else []
    parts += [f"{count(len(report.unread), 'line')} not understood"] if report.unread else []
    if report.probes is not None:
        statuses = Counter(each.status.replace("-", " ") for each in report.probes)
        tally = ", ".join(f"{number} {status}" for status, number in sorted(statuses.items()))
        parts.append(f"probes: {tally or 'none applies'}")
    for library in environment["libraries"]:
        if trouble := _trouble(library):
            parts.append(f"{library['name']} {trouble[0]}")
    if report.differences is not None:
        parts.append(f"{count(len(report.differences), 'difference')} from the saved report")
    return f"Audit {'ok' if report.ok else 'failed'}: {'; '.join(dict.fromkeys(parts))}."


def _brief_rows(findings: Sequence[Finding], severity: str) -> list[tuple[str, str]]:
    """One entry for a fault that several packages share."""
    faults: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.severity == severity:
            faults.setdefault(finding.id, []).append(finding)
    rows = []
    for name, same in faults.items():
        first, states = same[0], ", ".join(dict.fromkeys(map(_probe_state, same)))
        subjects = [subject_of(each) for each in same]
        also = f" Also {', '.join(subjects[1:])}." if subjects[1:] else ""
        rows.append((subjects[0], f"{first.title.rstrip('.')}."))
        rows.append(("", f"{first.fix}{also} ({', '.join(filter(None, [name, states]))})"))
    return rows


def _probe_state(finding: Finding) -> str:
    if finding.probe_detail is None:
        return ""
    if finding.match == "probe":
        return "confirmed outside its known range"
    return f"not-run: {finding.probe_detail}" if finding.probe == "not-run" else finding.probe


def _possible_rows(findings: Sequence[Finding]) -> list[tuple[str, str]]:
    demands: dict[str, list[Finding]] = {}
    for finding in findings:
        demands.setdefault(subject_of(finding), []).append(finding)
    rows = []
    for subject, own in demands.items():
        named = [each for each in own if each.severity == "error" or len(own) <= 2]
        others = _tally([each for each in own if each not in named])
        texts = [f"may install {each.severity} {each.id}. {each.fix}" for each in named]
        texts += [f"may install {others}. Pin it, or audit a lock file."] if others else []
        rows += [("" if index else subject, text) for index, text in enumerate(texts)]
    return rows


def _remark_rows(remarks: Sequence[LineNote]) -> list[tuple[str, str]]:
    rows = [(f"{each.file}:{each.line}", f"{each.text}  ({each.reason})") for each in remarks]
    hidden = len(rows) - 10 * _MOST_ROWS
    return rows[: 10 * _MOST_ROWS] + [("", f"and {hidden:,} more, in the JSON")] * (hidden > 0)


def _differences(report: AuditReport) -> Iterator[Section]:
    differences = report.differences or ()
    unlikely = [each for each in differences if each.likelihood == "low"][_MOST_ROWS:]
    rows = [
        (
            each.likelihood,
            each.what,
            f"{each.saved or 'none'} -> {each.now or 'none'}: {each.reason}",
        )
        for each in differences[: len(differences) - len(unlikely)]
    ]
    rows += [("low", "", f"and {len(unlikely):,} more, in the JSON")] if unlikely else []
    yield Section("Differences from the saved report, likeliest to change bits first", rows)


def _environment(environment: Mapping[str, Any]) -> Iterator[Section]:
    libraries = environment["libraries"]
    untried = any(library["imports"] is None for library in libraries)
    hint = " (* not imported; see --builds)" if untried else ""
    yield Section("Machine", list(_machine_rows(environment)))
    yield Section(f"Libraries{hint}", [_library_row(library) for library in libraries])
    yield Section("BLAS and OpenMP", [_pool_row(pool) for pool in environment["blas"]])
    yield Section("Variables", list(environment["variables"].items()))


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


def _trouble(library: Mapping[str, Any]) -> tuple[str, str] | None:
    if library["import_error"]:
        return "fails to import", library["import_error"]
    return ("may fail to import", library["damage"]) if library["damage"] else None


def _library_row(library: Mapping[str, Any]) -> tuple[str, str, str]:
    build = library["build"]
    facts = [name if value is True else f"{name} {value}" for name, value in build.items() if value]
    lacking = {"cuda": "no CUDA"} if "cuda" in build else {"cudnn": "no cuDNN"}
    facts[:0] = [text for name, text in lacking.items() if build.get(name) is False]
    name = library["package"] + ("*" if library["imports"] is None else "")
    trouble = _trouble(library)
    return (
        name,
        library["version"] or "unknown",
        ": ".join(trouble) if trouble else ", ".join(facts),
    )


def _pool_row(pool: Mapping[str, Any]) -> tuple[str, str, str]:
    facts = [pool["kernel"] and f"{pool['kernel']} kernel", count(pool["threads"], "thread")]
    text = f"{', '.join(filter(None, facts))}; loaded by {pool['loaded_by']}"
    return pool["name"], pool["version"] or "", text
