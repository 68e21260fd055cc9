"""A snapshot as plain data and as a file. docs/reference/formats.md describes both."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

from detsdk.errors import UsageError

KIND = "detsdk-snapshot"
FORMAT = 1
_LARGEST_FILE = 2**30


def _checksum(body: Mapping[str, Any]) -> str:
    rest = {key: value for key, value in body.items() if key != "sha256"}
    text = json.dumps(rest, sort_keys=True, separators=(",", ":"), default=dict)
    return hashlib.sha256(text.encode()).hexdigest()


def sealed(body: Mapping[str, Any]) -> dict[str, Any]:
    snapshot = {"kind": KIND, "format": FORMAT, **body}
    return {**snapshot, "sha256": _checksum(snapshot)}


def check(snapshot: object, origin: str) -> Mapping[str, Any]:
    if not isinstance(snapshot, Mapping) or not _is_marked(snapshot):
        inside = (
            [k for k, v in snapshot.items() if _is_marked(v)]
            if isinstance(snapshot, Mapping)
            else []
        )
        hint = f" There is one under its key {inside[0]!r}." if inside else ""
        raise UsageError(f"{origin} is not a snapshot from detsdk.snapshot().{hint}")
    version = snapshot.get("format")
    if type(version) is int and version > FORMAT:
        raise UsageError(
            f"{origin} has format {version}, and this detsdk reads up to {FORMAT}. Upgrade detsdk."
        )
    try:
        is_whole = version == FORMAT and snapshot.get("sha256") == _checksum(snapshot)
    except (TypeError, ValueError, RecursionError):  # something in it is not plain data
        is_whole = False
    if not is_whole:
        raise UsageError(f"{origin} has been cut or edited: its checksum does not match.")
    return snapshot


def _is_marked(value: object) -> bool:
    return (
        isinstance(value, Mapping) and isinstance(value.get("kind"), str) and value["kind"] == KIND
    )


def read(path: str) -> Mapping[str, Any]:
    try:
        if os.path.getsize(path) > _LARGEST_FILE:
            raise UsageError(f"{path} is not a snapshot from detsdk.snapshot().")
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise UsageError(f"Cannot read the snapshot {path}: {error.strerror}.") from None
    try:
        snapshot = json.loads(data)
    except (ValueError, RecursionError) as error:
        if KIND.encode() in data[:100] or not data:
            raise UsageError(f"{path} has been cut or edited: {error}.") from None
        hint = " If it is a checkpoint, load it and pass the snapshot inside."
        raise UsageError(f"{path} is not a snapshot from detsdk.snapshot().{hint}") from None
    return check(snapshot, path)


def write(snapshot: Mapping[str, Any], path: str) -> None:
    """Whole or not at all, so that a kill or a full disk keeps the last one."""
    target = os.path.realpath(path)
    draft = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        try:
            with open(draft, "x", encoding="ascii", newline="\n") as file:
                file.write(json.dumps(snapshot, separators=(",", ":")) + "\n")
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            if os.path.lexists(draft):
                os.remove(draft)
    except OSError as error:
        raise UsageError(f"Cannot write the snapshot {path}: {error.strerror}.") from None
