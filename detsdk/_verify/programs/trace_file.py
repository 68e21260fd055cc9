"""A traced run as one file. docs/reference/formats.md gives the format."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from detsdk._libraries.python.identifiers import PROCESSES, TEMPORARY, UUIDS
from detsdk._system.files import atomic_write
from detsdk._verify.programs.diagnosis import source_lines
from detsdk._verify.programs.run_result import Listing, RunResult
from detsdk.errors import UsageError

KEY, FORMAT = "detsdk_trace", 2
_MANIFEST = "manifest.json"
_MEMBER = re.compile(r"listing-\d+|trace-\d+\.jsonl")
_FIELDS = (
    "clocks",
    "identifiers",
    "addresses",
    "not_compared",
    "problems",
    "steps",
    "is_cut_short",
    "lock",
)
DAMAGE = (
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
    outcome: RunResult
    program: str
    script: str
    environment: dict[str, Any]
    format: int


def check_replaceable(path: Path) -> None:
    """A slip in the path must not cost the user another file, or a long run its trace."""
    if not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        raise UsageError(f"Cannot write {path}: its folder is missing or read-only.")
    if os.path.lexists(path):
        try:
            with zipfile.ZipFile(path) as archive:
                _manifest(archive, path)
        except (OSError, *DAMAGE):
            raise UsageError(
                f"{path} is not a trace that this detsdk wrote, so it is not replaced."
            ) from None


def write(
    path: Path, run: RunResult, program: str, script: str, environment: Mapping[str, Any]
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
        atomic_write(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
    ):
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for each in *map(run.path_of, (*run.results.values(), *run.files.values())), *run.traces():
            archive.write(each, each.name)


def _manifest(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    manifest = dict(json.loads(archive.read(_MANIFEST))) if _MANIFEST in archive.namelist() else {}
    if KEY not in manifest:
        raise UsageError(f"{path} is not a trace of detsdk's.")
    if manifest[KEY] not in (1, FORMAT):
        raise UsageError(
            f"The trace {path} has the format {manifest[KEY]!r}, and this detsdk reads 1 and "
            f"{FORMAT}. "
            "Upgrade detsdk."
        )
    return manifest


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    def migrated(listing: dict[str, Any]) -> dict[str, Any]:
        in_logs = "unordered" if manifest["is_concurrent"] else "ordered"
        kept = {name: listing[name] for name in ("kind", "file", "rank", "digest")}
        return {**kept, "mode": in_logs if listing["mode"] == "log" else listing["mode"]}

    names = {PROCESSES: "processes", TEMPORARY: "temporary", UUIDS: "uuids"}
    return {
        **manifest,
        **{
            table: {
                name.replace(" from workers", " from threads and workers"): migrated(each)
                for name, each in manifest[table].items()
            }
            for table in ("results", "files")
        },
        "clocks": {"time": manifest["window"]},
        "identifiers": {kind: manifest[name] for kind, name in names.items()},
        "addresses": [],
        "not_compared": manifest["ignored"],
    }


def read(path: Path, folder: Path) -> Saved:
    folder.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = _manifest(archive, path)
            if manifest[KEY] == 1:
                manifest = _from_format_1(manifest)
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
            RunResult(folder, is_watched=True, **fields),
            manifest["program"],
            manifest["script"],
            manifest["environment"],
            manifest[KEY],
        )
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    except DAMAGE:
        cure = "Save it again with `detsdk verify --trace FILE`."
        raise UsageError(f"{path} is not a trace, or is cut short or damaged. {cure}") from None
