"""A traced run as one file. docs/reference/formats.md gives the format."""

from __future__ import annotations

import json
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from detsdk._blame.trace import parse
from detsdk._observer.events import Gap
from detsdk._receipt.facts.secrecy import HIDDEN, arguments_without_secrets
from detsdk._system.files import atomic_write
from detsdk._system.stored_files import Envelope
from detsdk._values.digest import xxh64
from detsdk._verify.programs import trace_format_1
from detsdk._verify.programs.lock_record import Record
from detsdk._verify.programs.run_result import (
    Listing,
    Observations,
    ResultKey,
    RunInputs,
    RunResult,
)
from detsdk.errors import UsageError

_TRACE = Envelope(
    "a trace of detsdk's", "detsdk_trace", 3, fix="Save it again with `detsdk verify --trace FILE`."
)
_SHORTEST_SECRET = 6
_MANIFEST = "manifest.json"
_MEMBER = re.compile(r"listing-\d+|trace-\d+\.jsonl")
#: What reading a damaged or edited trace can raise.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, ValueError, SyntaxError),
    *(LookupError, TypeError, AttributeError, RuntimeError),
)


class SavedRun(NamedTuple):
    """What a trace file holds."""

    run: RunResult
    #: The program's name, and its text.
    program: str
    script: str
    environment: Mapping[str, Any]
    #: An earlier release has not kept them. Secrets are hidden as they are written.
    arguments: Sequence[str] | None = None
    format: int = _TRACE.format


def check_replaceable(path: Path) -> None:
    """Raise if a slip in the path would cost the user another file, or a long run its trace."""
    if not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        message = f"Cannot write {path}: its folder is missing or read-only."
        raise UsageError(message, code="cannot-write")
    if os.path.lexists(path):
        try:
            with zipfile.ZipFile(path) as archive:
                _manifest(archive, path)
        except (OSError, *DAMAGE):
            message = f"{path} is not a trace that this detsdk wrote, so it is not replaced."
            raise UsageError(message, code="file-exists") from None


def write(path: Path, saved: SavedRun) -> None:
    """Save a traced run, with the source of every file that its trace names."""
    run, files = saved.run, set(saved.run.observed.sources)
    for trace in run.traces():
        with trace.open(encoding="ascii") as lines:
            events = (parse(line) for line in lines if line[0] == "[" and line[-1] == "\n")
            files.update(each.place.file for each in events if each.place)
    arguments = arguments_without_secrets(saved.arguments or ())
    manifest = {
        **_TRACE.header,
        "program": saved.program,
        "arguments": arguments,
        "environment": saved.environment,
        "lock": run.lock.last_lock,
        "clocks": run.inputs.clocks,
        "identifiers": run.inputs.identifiers,
        "addresses": run.inputs.addresses,
        "steps": run.observed.steps,
        "is_cut_short": run.observed.is_cut_short,
        "only_step": run.observed.only_step,
        "inputs": run.observed.inputs,
        "problems": [*run.observed.problems, *run.lock.problems],
        "gaps": [each._asdict() for each in dict.fromkeys(run.gaps)],
        "listings": [
            {"key": key._asdict(), "mode": each.mode, "file": each.path.name, "digest": each.digest}
            for key, each in run.listings.items()
        ],
        "traces": [each.name for each in run.traces()],
        "script": saved.script,
        "sources": {each: run.source_lines(each) for each in sorted(files)},
    }
    with (
        atomic_write(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
    ):
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        hidden = (word for word, shown in zip(saved.arguments or (), arguments) if word != shown)
        secrets = [re.sub(r"^-*[\w.-]+=", "", word) for word in hidden]
        for key, listing in run.listings.items():
            if key.kind == "variable" and any(secrets):
                archive.writestr(listing.path.name, _hidden(listing.path.read_text(), secrets))
            else:
                archive.write(listing.path, listing.path.name)
        for member in run.traces():
            archive.write(member, member.name)


def _hidden(listing: str, secrets: Sequence[str]) -> str:
    """The final values, with a digest for each string that holds a secret argument."""
    lines = []
    for variable in map(json.loads, listing.splitlines()):
        for value in variable["values"]:
            if any(each and repr(each) == value[1] for each in secrets) or any(
                len(each) >= _SHORTEST_SECRET and each in value[1] and value[1][0] in "'\""
                for each in secrets
            ):
                value[1] = f"'{HIDDEN} {xxh64(value[1])}'"
        lines.append(f"{json.dumps(variable)}\n")
    return "".join(lines)


def read(path: Path, folder: Path) -> SavedRun:
    """The run in a trace file, whose members are unpacked into a new folder."""
    folder.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = _manifest(archive, path)
            if is_old := manifest[_TRACE.key] == 1:
                manifest = trace_format_1.upgraded(manifest)
            for name in *(each["file"] for each in manifest["listings"]), *manifest["traces"]:
                if not _MEMBER.fullmatch(name):
                    raise ValueError(name)
                with archive.open(name) as member, (folder / name).open("wb") as target:
                    shutil.copyfileobj(member, target)
        run = _run_of(manifest, folder)
        if is_old:
            trace_format_1.convert_records(run.listings.values())
        texts = manifest["program"], manifest["script"]
        return SavedRun(
            run, *texts, manifest["environment"], manifest.get("arguments"), manifest[_TRACE.key]
        )
    except UsageError:
        raise
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror or error}."
        raise UsageError(message, code="unreadable-file") from None
    except DAMAGE:
        message = f"{path} is not a trace, or is cut short or damaged. {_TRACE.fix}"
        raise UsageError(message, code="damaged-file") from None


def _manifest(archive: zipfile.ZipFile, path: Path) -> Mapping[str, Any]:
    has_one = _MANIFEST in archive.namelist()
    return _TRACE.check(json.loads(archive.read(_MANIFEST)) if has_one else None, path)


def _run_of(manifest: Mapping[str, Any], folder: Path) -> RunResult:
    listings = (
        Listing(ResultKey(**each["key"]), each["mode"], folder / each["file"], each["digest"])
        for each in manifest["listings"]
    )
    observed = (manifest[name] for name in ("steps", "is_cut_short", "problems", "sources"))
    step, inputs = manifest.get("only_step"), dict(manifest.get("inputs", {}))
    return RunResult(
        folder=folder,
        listings={each.key: each for each in listings},
        gaps=[Gap(**each) for each in manifest["gaps"]],
        inputs=RunInputs(manifest["clocks"], manifest["identifiers"], manifest["addresses"]),
        observed=replace(Observations(*observed), only_step=step and int(step), inputs=inputs),
        lock=Record(manifest["lock"], locked_at_startup=False, locks_itself=False, problems=()),
    )
