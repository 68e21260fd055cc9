"""Installed distributions, each of which is the path of its metadata.

`importlib.metadata` does not serve: it raises at damaged metadata, leaves missing files out of
a distribution's list, and takes any of the folders that an upgrade has left behind.
"""

from __future__ import annotations

import base64
import csv
import functools
import hashlib
import os
import re
from collections.abc import Iterable
from fnmatch import translate
from pathlib import Path

from packaging.utils import canonicalize_name

from detsdk._contracts.build import BuildFacts

_SAYS_VERSION = re.compile(r"[^/]+/(__init__|_?version)\.py")


def matches(package: str, patterns: Iterable[str]) -> bool:
    return bool(_matcher(tuple(patterns)).match(package))


@functools.cache
def _matcher(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(normalised(each)) for each in patterns) or "(?!)")


@functools.cache
def normalised(name: str) -> str:
    return canonicalize_name(name)


def find(patterns: Iterable[str], folders: Iterable[Path]) -> dict[str, Path]:
    """Return the matching distributions by normalised name, each from the earliest folder."""
    found: dict[str, Path] = {}
    is_wanted = _matcher(tuple(patterns)).match
    for folder in folders:
        here: dict[str, list[Path]] = {}
        for parent, file in _metadata_in(folder):
            if is_wanted(name := normalised(file.rpartition(".")[0].partition("-")[0])):
                here.setdefault(name, []).append(parent / file)
        for name, paths in here.items():
            # `pip install --upgrade --target` leaves the old release's metadata behind.
            found.setdefault(name, min(paths, key=_staleness) if paths[1:] else paths[0])
    return found


def _metadata_in(folder: Path) -> list[tuple[Path, str]]:
    if folder.suffix == ".egg":  # what `setup.py install` leaves, named like metadata
        return [(folder.parent, folder.name)]
    try:
        names = sorted(os.listdir(folder))
    except (OSError, ValueError):  # a zip file on the path, or nothing
        return []
    return [(folder, name) for name in names if name.endswith((".dist-info", ".egg-info"))]


def _staleness(distribution: Path) -> tuple[bool, int, int]:
    files = [entry for entry in record_of(distribution) if _SAYS_VERSION.fullmatch(entry[0])]
    changed = sum(_sha256(distribution.parent / name) != digest for name, digest, _ in files)
    return not files, changed, -distribution.lstat().st_mtime_ns


def _sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
    return f"sha256={digest.decode().rstrip('=')}"


def text_of(*candidates: Path) -> str:
    """Return the text of the first readable file, or nothing, which means a damaged install."""
    for path in candidates:
        try:
            return path.read_text("utf-8", "replace")
        except OSError:
            continue
    return ""


def field_of(distribution: Path, name: str) -> list[str]:
    text = text_of(distribution / "METADATA", distribution / "PKG-INFO", distribution)
    return re.findall(rf"^{name}: *(\S.*?)\s*$", text.partition("\n\n")[0], re.MULTILINE)


def record_of(distribution: Path) -> list[list[str]]:
    try:
        rows = list(csv.reader(text_of(distribution / "RECORD").splitlines()))
    except csv.Error:
        return []
    return [row for row in rows if len(row) == 3]


def modules_of(distribution: Path) -> set[str]:
    """Return a distribution's top-level packages. One of native libraries alone has none."""
    name = distribution.stem.partition("-")[0]
    if distribution.with_name(name).joinpath("__init__.py").is_file():
        return {name}
    paths = (entry[0].partition("/") for entry in record_of(distribution))
    return {top for top, _, rest in paths if rest == "__init__.py"} - {"nvidia"}


def version_of(distribution: Path) -> str | None:
    """Return a distribution's version, from its metadata or else from its folder's name."""
    return next(iter([*field_of(distribution, "Version"), *distribution.stem.split("-")[1:]]), None)


def build_from_version(version: str | None) -> BuildFacts:
    """What a local label such as +cpu says."""
    label = (version or "").partition("+")[2].lower()
    return {"cuda": False} if label.startswith(("cpu", "rocm", "xpu")) else {}
