"""The files that a run writes in the working directory, compared by their contents."""

from __future__ import annotations

import gzip
import hashlib
import os
import stat
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import IO

MAX_FILES = 200_000
_LOGS = ("*.log", "*.tfevents.*")
# These hold the date of saving, and the addresses of shared layers.
_KERAS_METADATA = ("metadata.json", "config.json")

Stamps = dict[str, tuple[int, int, int]]


@dataclass(frozen=True)
class Written:
    size: int
    raw_digest: str
    #: An archive's leaves out its timestamps.
    digest: str
    size_before: int

    def __str__(self) -> str:
        return f"{self.size:,} bytes, digest {self.digest[:12]}"


def stamps() -> Stamps | None:
    """None if there are too many files to watch."""
    found: Stamps = {}
    for path in _walk():
        try:
            status = os.stat(path)
        except OSError:  # a broken link, or deleted meanwhile
            continue
        if stat.S_ISREG(status.st_mode):
            found[os.path.normpath(path)] = status.st_mtime_ns, status.st_ctime_ns, status.st_size
        if len(found) > MAX_FILES:
            return None
    return found


def _walk() -> Iterator[str]:
    for folder, subfolders, names in os.walk(os.curdir):
        if "pyvenv.cfg" in names and folder != os.curdir:
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pycache__"))]
        yield from (os.path.join(folder, name) for name in names if not name.startswith("."))


def is_log(path: str) -> bool:
    return any(fnmatch(os.path.basename(path), pattern) for pattern in _LOGS)


def read(path: str, size_before: int) -> Written:
    with open(path, "rb") as file:
        raw = _digest(file)
        return Written(file.tell(), raw, _archive_digest(path) or raw, size_before)


def appended_parts(path: str, first: Written, latest: Written) -> tuple[Written, Written] | None:
    """If the latest run added to the first one's file: what each of the two added."""
    added = latest.size - latest.size_before
    if added <= 0 or not 0 < first.size <= latest.size_before:
        return None
    with open(path, "rb") as file:
        if _digest(file, first.size) != first.raw_digest:
            return None

        def part(start: int, size: int) -> Written:
            file.seek(start)
            digest = _digest(file, size)
            return Written(size, digest, digest, start)

        start = first.size_before if first.size_before < first.size else 0
        # A run that creates the file may begin it with a header, in whole lines.
        if first.size_before == 0 and added < first.size:
            file.seek(first.size - added - 1)
            start = first.size - added if file.read(1) == b"\n" else 0
        return part(start, first.size - start), part(latest.size_before, added)


def _archive_digest(path: str) -> str | None:
    try:
        if path.endswith(".gz"):
            with gzip.open(path) as file:
                return _digest(file)
        with open(path, "rb") as raw:
            if raw.read(4) != b"PK\x03\x04":
                return None
        with zipfile.ZipFile(path) as archive:
            # torch.save names its one top folder after the file.
            tops = {name.partition("/")[0] for name in archive.namelist()}
            top = f"{tops.pop()}/" if len(tops) == 1 else ""
            members = []
            for member in archive.infolist():
                if not (path.endswith(".keras") and member.filename in _KERAS_METADATA):
                    with archive.open(member) as file:
                        members.append((member.filename.removeprefix(top), _digest(file)))
            return hashlib.sha256(repr(sorted(members)).encode()).hexdigest()
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError):
        return None  # not an archive that can be opened, so its own bytes count


def _digest(file: IO[bytes] | gzip.GzipFile, limit: float = float("inf")) -> str:
    digest = hashlib.sha256()
    while chunk := file.read(int(min(limit, 1 << 20))):
        digest.update(chunk)
        limit -= len(chunk)
    return digest.hexdigest()
