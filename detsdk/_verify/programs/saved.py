"""A traced run as one file, to be compared later. docs/traces.md gives the format."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from detsdk._core.errors import UsageError, describe
from detsdk._core.files import replacing
from detsdk._verify.blame.explanation import UNSEEN
from detsdk._verify.programs import verdicts
from detsdk._verify.programs.compare import compare_runs
from detsdk._verify.programs.diagnosis import diagnose, source_lines
from detsdk._verify.programs.outcome import Listing, Outcome
from detsdk._verify.report import VerifyReport

KEY, FORMAT = "detsdk_trace", 1
_MANIFEST = "manifest.json"
_MEMBER = re.compile(r"listing-\d+|trace-\d+\.jsonl")
_FIELDS = (
    "window",
    "processes",
    "temporary",
    "uuids",
    "ignored",
    "problems",
    "steps",
    "is_cut_short",
    "is_concurrent",
    "lock",
)
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    NotImplementedError,
    RuntimeError,
)


class Saved(NamedTuple):
    outcome: Outcome
    program: str
    script: str
    environment: dict[str, Any]


def check_replaceable(path: Path) -> None:
    """A slip in the path must not cost the user another file, or a long run its trace."""
    if not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        raise UsageError(f"Cannot write {path}: its folder is missing or read-only.")
    if os.path.lexists(path):
        try:
            with zipfile.ZipFile(path) as archive:
                _manifest(archive, path)
        except (OSError, *_DAMAGE):
            raise UsageError(
                f"{path} is not a trace that this detsdk wrote, so it is not replaced."
            ) from None


def write(
    path: Path, run: Outcome, program: str, script: str, environment: Mapping[str, Any]
) -> None:
    files = set()
    for trace in run.traces():
        with trace.open(encoding="ascii") as lines:
            files |= {
                (json.loads(line)[6] or "").rpartition(":")[0]
                for line in lines
                if line.startswith("[") and line.endswith("\n")
            }
    manifest = {
        KEY: FORMAT,
        "program": program,
        "environment": environment,
        **{name: getattr(run, name) for name in _FIELDS},
        **{
            table: {k: dataclasses.asdict(v) for k, v in getattr(run, table).items()}
            for table in ("results", "files")
        },
        "traces": [each.name for each in run.traces()],
        "script": script,
        "sources": {each: source_lines(run, each) for each in sorted(files - {""})},
    }
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
    ):
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for each in *map(run.path_of, (*run.results.values(), *run.files.values())), *run.traces():
            archive.write(each, each.name)


def _manifest(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    manifest = dict(json.loads(archive.read(_MANIFEST))) if _MANIFEST in archive.namelist() else {}
    if KEY not in manifest:
        raise UsageError(f"{path} is not a trace of detsdk's.")
    if manifest[KEY] != FORMAT:
        raise UsageError(
            f"The trace {path} has the format {manifest[KEY]!r}, and this detsdk reads {FORMAT}. "
            "Upgrade detsdk."
        )
    return manifest


def read(path: Path, folder: Path) -> Saved:
    folder.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = _manifest(archive, path)
            tables = {
                table: {k: Listing(**v) for k, v in manifest[table].items()}
                for table in ("results", "files")
            }
            for name in (
                *(each.file for table in tables.values() for each in table.values()),
                *manifest["traces"],
            ):
                if not _MEMBER.fullmatch(name):
                    raise ValueError(name)
                with archive.open(name) as member, (folder / name).open("wb") as target:
                    shutil.copyfileobj(member, target)
        fields: dict[str, Any] = {
            **tables,
            **{name: manifest[name] for name in (*_FIELDS, "sources")},
        }
        return Saved(
            Outcome(folder, is_watched=True, **fields),
            manifest["program"],
            manifest["script"],
            manifest["environment"],
        )
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    except _DAMAGE:
        cure = "Save it again with `detsdk verify --trace FILE`."
        raise UsageError(f"{path} is not a trace, or is cut short or damaged. {cure}") from None


def compare_saved(paths: tuple[Path, Path]) -> VerifyReport:
    with tempfile.TemporaryDirectory(prefix="detsdk-") as folder:
        first, second = (read(path, Path(folder, str(number))) for number, path in enumerate(paths))
        try:
            report = _compare(first, second)
        except _DAMAGE as error:
            names = " or ".join(map(str, paths))
            raise UsageError(f"{names} seems to have been edited: {describe(error)}") from error
    sides = (str(paths[0]), str(paths[1])) if report.divergence else None
    check = dataclasses.replace(report.checks[0], sides=sides)
    verdict = report.verdict.replace("2 fresh runs", "the two traced runs")
    return dataclasses.replace(report, verdict=verdict, checks=(check,))


def _compare(first: Saved, second: Saved) -> VerifyReport:
    runs, explanation = (first.outcome, second.outcome), None
    comparison, notes = compare_runs(*runs, first.script), _changes(first, second)
    if comparison.findings:
        diagnosis = diagnose(
            runs, comparison, are_far_apart=first.environment != second.environment
        )
        notes += diagnosis.problems
        if diagnosis.timed:
            comparison = compare_runs(*runs, first.script, diagnosis.timed)
        if diagnosis.excuse:
            comparison.excuse(diagnosis.excuse.reason)
        elif comparison.findings:
            explanation = diagnosis.explanation or UNSEEN
    notes = [*verdicts.notes_on(*runs, [comparison], None), *notes]
    return verdicts.report_of(
        first.program, runs[0], [comparison], explanation, first.environment, notes
    )


def _changes(first: Saved, second: Saved) -> list[str]:
    def facts(saved: Saved) -> dict[str, Any]:
        environment = saved.environment
        return {
            "the program": saved.program,
            "the steps taken": saved.outcome.steps,
            "Python": environment["python"]["version"],
            **{f"the system's {name}": value for name, value in environment["system"].items()},
            **{each["name"]: each["version"] for each in environment["libraries"]},
            **{f"the lock's {name}": value for name, value in (environment["lock"] or {}).items()},
        }

    a, b = facts(first), facts(second)
    notes = [
        f"The runs differ in {name}: {a.get(name)} and {b.get(name)}."
        for name in {**a, **b}
        if a.get(name) != b.get(name)
    ]
    ours, theirs = first.outcome.sources or {}, second.outcome.sources or {}
    edited = sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name])
    return notes + [
        f"{name} differs between the runs, and lines that have moved are not paired."
        for name in edited
    ]
