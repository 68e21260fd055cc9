"""audit()."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NoReturn, Union

from detsdk._audit import catalogue, environment, matching, probes
from detsdk._audit.advisory import SEVERITIES
from detsdk._audit.catalogue import Catalogue
from detsdk._audit.finding import Finding
from detsdk._audit.report import AuditReport
from detsdk._environment import diff as comparison
from detsdk._environment import interpreter, inventory
from detsdk._environment.interpreter import Interpreter
from detsdk.errors import UsageError, refuse_unknown

File = Union[str, "os.PathLike[str]"]
_OPTIONS = ("python", "requirements", "probe", "builds", "advisories", "against", "fail_on")


def audit(
    *,
    python: File | None = None,
    requirements: File | Iterable[File] | None = None,
    probe: bool = False,
    builds: bool = False,
    advisories: File | Iterable[File] = (),
    against: File | None = None,
    fail_on: Literal["error", "warning", "notice"] = "error",
    _on_probe: Callable[[str], None] | None = None,
    **unknown: NoReturn,
) -> AuditReport:
    """Describe an environment, and list the known faults of its builds with their cures.

    No framework is imported into this process, nor into any other without `probe` or `builds`.

    Args:
        python: Another interpreter to audit, 3.6 or later. It does not need detsdk.
        requirements: Files to audit in place of what is installed: requirements files,
            pyproject.toml, lock files or conda's environment.yml.
        probe: Run the advisories' computations, each in a child process.
        builds: Import every library in a child process, to see that it loads and how it was built.
        advisories: Folders with advisories of your own.
        against: A saved JSON report, whose differences from this one are ranked.
        fail_on: The mildest severity that makes the report not ok.
    """
    refuse_unknown("audit", unknown, _OPTIONS)
    if fail_on not in SEVERITIES:
        raise UsageError(f"fail_on must be one of {', '.join(SEVERITIES)}, not {fail_on!r}.")
    for name, value in ("builds", builds), ("probe", probe):
        if not isinstance(value, bool):
            raise UsageError(f"{name} must be True or False, not {value!r}.")
        if value and requirements is not None:
            raise UsageError(f"{name} needs installed packages, so it cannot go with requirements.")
    files = None if requirements is None else _paths("requirements", requirements)
    if files == []:
        raise UsageError("requirements is empty, so there is nothing to audit.")
    saved = None if against is None else comparison.read(_path("against", against))
    known = catalogue.load(_paths("advisories", advisories))
    target = interpreter.find(None if python is None else _checked("python", python))
    if files:
        parts = _of_files(files, target, known, is_python_fixed=python is not None)
    else:
        parts = _of_installs(target, known, builds=builds, probe=probe, on_probe=_on_probe)
    found = _ranked(parts.pop("findings"), known)
    report = AuditReport(
        findings=tuple(each for each in found if not each.ignored),
        ignored=tuple(each for each in found if each.ignored),
        fail_on=fail_on,
        **parts,
    )
    if saved is None:
        return report
    return replace(report, differences=comparison.differences(saved, report.to_dict()))


def _checked(option: str, value: Any) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise UsageError(f"{option} must be a path, not {value!r}.")
    return text


def _path(option: str, value: Any) -> Path:
    return Path(_checked(option, value))


def _paths(option: str, value: Any) -> list[Path]:
    is_several = isinstance(value, Iterable) and not isinstance(value, (str, bytes))
    return list(dict.fromkeys(_path(option, each) for each in (value if is_several else [value])))


def _of_installs(
    target: Interpreter,
    known: Catalogue,
    *,
    builds: bool,
    probe: bool,
    on_probe: Callable[[str], None] | None,
) -> dict[str, Any]:
    installed = inventory.take(target, builds=builds)
    facts = environment.describe(target, installed, known.advisories)
    host, installs = environment.host_of(facts, has_only_these=True), installed.installs.values()
    findings = [
        finding
        for install in installs
        for finding in matching.findings_for(install, known.advisories, host)
    ]
    if not probe:
        return {"environment": facts, "findings": findings}
    heeded = [each for each in known.advisories if each.id not in known.ignored]
    pairs = probes.applicable(installs, heeded, host)
    results = probes.run(pairs, target, on_probe)
    findings = probes.applied_to(findings, pairs, results)
    return {"environment": facts, "findings": findings, "probes": tuple(results)}


def _of_files(
    paths: Sequence[Path], target: Interpreter, known: Catalogue, *, is_python_fixed: bool
) -> dict[str, Any]:
    from detsdk._audit import requirements
    from detsdk._audit.requirements import matching as of_demands

    readings = [
        requirements.read(path, target.markers, is_python_fixed=is_python_fixed) for path in paths
    ]
    facts = environment.describe(target, inventory.Inventory({}, []), ())
    facts["packages"] = of_demands.versions_asked_for(readings)
    host = environment.host_of(facts, has_only_these=False)
    findings, unread, notes = [], [], []
    for reading in readings:
        findings += of_demands.findings_for(reading, known.advisories, host)
        unread += reading.unread
        notes += [*reading.notes, *of_demands.notes_on_other_platforms(reading, known.advisories)]
    return {
        "environment": facts,
        "findings": findings,
        "files": tuple(map(str, paths)),
        "unread": tuple(dict.fromkeys(unread)),
        "notes": tuple(dict.fromkeys(notes)),
    }


def _ranked(findings: Iterable[Finding], known: Catalogue) -> list[Finding]:
    def rank(each: Finding) -> tuple[bool, int, bool]:
        return (
            each.match == "may-install",
            SEVERITIES.index(each.severity),
            each.probe != "confirmed",
        )

    marked = (replace(each, ignored=known.ignored.get(each.id)) for each in findings)
    return sorted(dict.fromkeys(marked), key=rank)
