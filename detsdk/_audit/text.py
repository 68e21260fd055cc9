"""An audit report for people: the verdict, what fails it in full, and the rest in brief."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from detsdk._audit.advisory import SEVERITIES
from detsdk._audit.finding import Finding, section_for, subject_of
from detsdk._render.document import Document, Section
from detsdk._render.report import count

if TYPE_CHECKING:
    from detsdk._audit.report import AuditReport
    from detsdk._audit.requirements.parsed import LineNote
    from detsdk._environment.model import Environment, Install, ThreadPool

_MOST_UNLIKELY = 20
_MOST_LINES = 200


def document(report: AuditReport, in_full: Sequence[Finding]) -> Document:
    """Return a report's document, with every detail of the errors and of `in_full`."""
    possible = [each for each in report.findings if not each.is_certain]
    certain = [each for each in report.findings if each.is_certain]
    brief = [each for each in certain if each not in in_full and each.severity != "error"]
    failed = [each for each in report.probes or () if each.failed]
    ignored = [(subject_of(each), f"{each.id}: {each.ignored}") for each in report.ignored]
    sections = [
        *(section_for(each) for each in certain if each not in brief),
        Section("Lines that were not understood", _line_rows(report.unread)),
        _differences(report),
        *(Section(f"{each.title()}s", _brief_rows(brief, each)) for each in SEVERITIES[1:]),
        Section("Ranges that may install a bad release", _possible_rows(possible)),
        *(section_for(each) for each in possible if each in in_full),
        Section("Probes that gave no answer", [(each.id, each.detail) for each in failed]),
        Section("Ignored", ignored),
        Section("Not audited", _line_rows(report.notes)),
        *([] if report.files else _environment(report._environment)),
    ]
    verdict = " ".join(dict.fromkeys(_verdict(report, certain, possible)))
    return Document(verdict, sections, _next_step(report, certain, possible))


def _tally(findings: Sequence[Finding]) -> str:
    faults = dict.fromkeys((each.severity, each.id) for each in findings)
    tally = Counter(severity for severity, _ in faults)
    return ", ".join(count(number, severity) for severity, number in tally.items())


def _verdict(report: AuditReport, certain: list[Finding], possible: list[Finding]) -> Iterator[str]:
    """Yield the sentences of the first line."""
    found = _tally(certain) or ("no certain fault" if possible else "no known fault")
    if report.files:
        found += f" in {count(len(report._environment.packages), 'package')}"
    unread = f"{count(len(report.unread), 'line')} could not be understood."
    if report.ok:
        yield f"Audit ok: {found}."
    elif report._failing():
        yield f"Audit failed: {found}."
        yield from [unread] if report.unread else []
    else:
        yield f"Audit failed: {unread} The rest gave {found}."
    if possible:
        yield f"Version ranges may install {_tally(possible)}."
    if report.ignored:
        yield f"The project ignores {count(len(report.ignored), 'finding')}."
    if report.probes is not None:
        statuses = Counter(each.status.replace("-", " ") for each in report.probes)
        tally = ", ".join(f"{number} {status}" for status, number in sorted(statuses.items()))
        yield f"Probes: {tally or 'none applies'}."
    for install in report._environment.libraries:
        if trouble := _trouble(install):
            yield f"{install.library or install.package} {trouble[0]}."
    if report.differences is not None:
        yield f"It found {count(len(report.differences), 'difference')} from the saved report."


def _next_step(report: AuditReport, certain: list[Finding], possible: list[Finding]) -> str:
    """Return the one thing to do first."""

    def command(*words: str) -> str:
        return f"`{shlex.join(['detsdk', *words, *report._options])}`"

    if worst := next(iter(report._failing()), None):
        if worst.severity == "error" and worst.match == "installed":
            return f"Run {command('pin')} to find the nearest versions without an error."
        return f"Apply the fix above to {subject_of(worst)}, then audit again."
    if report.unread:
        return f"Correct {report.unread[0].file}:{report.unread[0].line}, then audit again."
    installs = report._environment.libraries
    if broken := next((each for each in installs if each.import_error), None):
        return f"Find out why {broken.package} fails to import: the reason is under Libraries."
    if any(each.damage for each in installs):
        return f"Run {command('audit', '--builds')} to see whether each library imports."
    if possible:
        return "Audit a lock file, or pin these ranges, to learn what will really be installed."
    if any(each.severity == "warning" for each in certain):
        return "Read the warnings, and apply the fix of any that your program can meet."
    return "Run `detsdk verify SCRIPT` to see whether your program repeats."


def _brief_rows(findings: Sequence[Finding], severity: str) -> list[tuple[str, str]]:
    """Return two rows for each fault, even if several packages share it."""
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
    by_subject: dict[str, list[Finding]] = {}
    for finding in findings:
        by_subject.setdefault(subject_of(finding), []).append(finding)
    rows = []
    for subject, own in by_subject.items():
        named = [each for each in own if each.severity == "error" or len(own) <= 2]
        others = _tally([each for each in own if each not in named])
        texts = [f"may install {each.severity} {each.id}. {each.fix}" for each in named]
        texts += [f"may install {others}. Pin it, or audit a lock file."] if others else []
        rows += [("" if index else subject, text) for index, text in enumerate(texts)]
    return rows


def _line_rows(notes: Sequence[LineNote]) -> list[tuple[str, str]]:
    rows = [(f"{each.file}:{each.line}", f"{each.text}  ({each.reason})") for each in notes]
    hidden = len(rows) - _MOST_LINES
    return rows[:_MOST_LINES] + [("", f"and {hidden:,} more, in the JSON")] * (hidden > 0)


def _differences(report: AuditReport) -> Section:
    changes = report.differences or ()
    hidden = len([each for each in changes if each.likelihood == "low"][_MOST_UNLIKELY:])
    rows = [(c.likelihood, c.what, str(c)) for c in changes[: len(changes) - hidden]]
    rows += [("low", "", f"and {hidden:,} more, in the JSON")] if hidden else []
    return Section("Differences from the saved report, likeliest to change bits first", rows)


def _environment(environment: Environment) -> Iterator[Section]:
    untried = any(each.imports is None for each in environment.libraries)
    hint = " (* not imported; see --builds)" if untried else ""
    yield Section("Machine", list(_machine_rows(environment)))
    yield Section(f"Libraries{hint}", [_library_row(each) for each in environment.libraries])
    yield Section("BLAS and OpenMP", [_pool_row(pool) for pool in environment.blas])
    yield Section("Variables", list((environment.variables or {}).items()))


def _machine_rows(environment: Environment) -> Iterator[tuple[str, str]]:
    python, system, cpu = environment.python, environment.system, environment.cpu
    yield "Python", f"{python.implementation} {python.version}, {python.executable}"
    yield "System", f"{system.name} {system.release}, {system.machine}"
    yield "CPU", f"{cpu.model}, {count(cpu.usable_cores or 0, 'usable core')}"
    yield "Features", " ".join(cpu.features or ["unknown"])
    for gpu in environment.gpus or ():
        yield "GPU", f"{gpu.name}, {gpu.memory}, driver {gpu.driver}"
    if environment.gpu_note:
        yield "GPU", environment.gpu_note


def _trouble(install: Install) -> tuple[str, str] | None:
    if install.import_error:
        return "fails to import", install.import_error
    return ("may fail to import", install.damage) if install.damage else None


def _library_row(install: Install) -> tuple[str, str, str]:
    build = install.build
    facts = [name if value is True else f"{name} {value}" for name, value in build.items() if value]
    lacking = {"cuda": "no CUDA"} if "cuda" in build else {"cudnn": "no cuDNN"}
    facts[:0] = [text for name, text in lacking.items() if build.get(name) is False]
    trouble = _trouble(install)
    return (
        install.package + ("*" if install.imports is None else ""),
        install.version or "unknown",
        ": ".join(trouble) if trouble else ", ".join(facts),
    )


def _pool_row(pool: ThreadPool) -> tuple[str, str, str]:
    facts = [pool.kernel and f"{pool.kernel} kernel", count(pool.threads, "thread")]
    text = f"{', '.join(filter(None, facts))}; loaded by {pool.loaded_by}"
    return pool.name, pool.version or "", text
