"""Installed distributions, and signs that one is damaged. Each is the path of its metadata."""

from __future__ import annotations

import base64
import csv
import hashlib
import re
import sys
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

_CODE = re.compile(r"(^[^/]+/__init__\.py|\.(so|dylib|pyd|dll)(\.\d+)*)$")
_SAYS_VERSION = re.compile(r"[^/]+/(__init__|_?version)\.py")


def matches(package: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(package, pattern) for pattern in patterns)


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def find(patterns: Iterable[str], folders: Iterable[Path]) -> dict[str, Path]:
    """By normalised name, the earliest folder's. It opens only the metadata that matches."""
    found: dict[str, Path] = {}
    for folder in folders:
        here: dict[str, list[Path]] = {}
        for path in sorted([*folder.glob("*.dist-info"), *folder.glob("*.egg-info")]):
            name = _normalised(path.stem.partition("-")[0])
            if matches(name, patterns):
                here.setdefault(name, []).append(path)
        for name, paths in here.items():
            # `pip install --upgrade --target` leaves the old release's metadata behind.
            found.setdefault(name, min(paths, key=_staleness) if paths[1:] else paths[0])
    return found


def _staleness(distribution: Path) -> tuple[bool, int, int]:
    files = [entry for entry in _record(distribution) if _SAYS_VERSION.fullmatch(entry[0])]
    changed = sum(_sha256(distribution.parent / name) != digest for name, digest, _ in files)
    return not files, changed, -distribution.lstat().st_mtime_ns


def _sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
    return f"sha256={digest.decode().rstrip('=')}"


def _text(*candidates: Path) -> str:
    """Empty if none can be read, which callers take for a damaged install."""
    for path in candidates:
        try:
            return path.read_text("utf-8", "replace")
        except OSError:
            continue
    return ""


def _field(distribution: Path, name: str) -> list[str]:
    text = _text(distribution / "METADATA", distribution / "PKG-INFO", distribution)
    return re.findall(rf"^{name}: *(\S.*?)\s*$", text.partition("\n\n")[0], re.MULTILINE)


def _record(distribution: Path) -> list[list[str]]:
    try:
        rows = list(csv.reader(_text(distribution / "RECORD").splitlines()))
    except csv.Error:
        return []
    return [row for row in rows if len(row) == 3]


def version_of(distribution: Path) -> str | None:
    """From its metadata, else from the name of the folder."""
    return next(iter([*_field(distribution, "Version"), *distribution.stem.split("-")[1:]]), None)


def looks_intact(distribution: Path) -> bool:
    """Whether its entry point and binaries are as installed, and its requirements are met."""
    record = _record(distribution)
    if not record or not _field(distribution, "Version"):
        return False
    for name, _, size in record:
        if size and _CODE.search(name):
            path = distribution.parent / name
            if not path.is_file() or str(path.stat().st_size) != size:
                return False
    installed = find(["*"], map(Path, sys.path))
    return all(_is_met(text, installed) for text in _field(distribution, "Requires-Dist"))


def _is_met(text: str, installed: Mapping[str, Path]) -> bool:
    from packaging.requirements import Requirement

    try:
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            return True
        version = version_of(installed[_normalised(requirement.name)])
        return requirement.specifier.contains(version or "", prereleases=True)
    except (
        KeyError,
        ValueError,
    ):  # it is not installed, or the requirement or the version is garbled
        return False
