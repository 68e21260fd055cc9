"""A file's contents as lines of text, without what its container adds."""

from __future__ import annotations

import bz2
import csv
import gzip
import importlib
import io
import json
import lzma
import pickle
import re
import shutil
import sqlite3
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from xxhash import xxh3_128, xxh3_128_hexdigest

from detsdk._verify.programs import pickles
from detsdk._verify.programs.outcome import Listing, Mode, Outcome

_LARGEST_TEXT = 256 << 20  # bytes
_DEEPEST = 4
_DAMAGED = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, pickle.UnpicklingError),
    *(
        EOFError,
        RuntimeError,
        ValueError,
        OSError,
        csv.Error,
        sqlite3.Error,
        struct.error,
        LookupError,
        TypeError,
    ),
)
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
#: A checksum of the other members, and a tool's name and date.
_UNCOUNTED_MEMBERS = (".data/serialization_id",)

Lines = Iterator[str]


def digest_of(file: IO[bytes], limit: float = float("inf")) -> str:
    digest = xxh3_128()
    while chunk := file.read(int(min(limit, 1 << 20))):
        digest.update(chunk)
        limit -= len(chunk)
    return digest.hexdigest()


def has_grown_from(path: str, earlier: Listing) -> bool:
    with open(path, "rb") as file:
        return digest_of(file, earlier.size) == earlier.digest and bool(file.read(1))


def listing_of(path: str, start: int, outcome: Outcome) -> Listing:
    """From `start` on, for a file that the run has appended to."""
    name = outcome.new_file()
    mode: Mode = "log" if path.endswith(".log") else "ordered"
    with open(path, "rb") as file, (outcome.folder / name).open("wb") as target:
        digest, size = digest_of(file), file.tell()
        file.seek(start)
        is_table = path.endswith((".csv", ".tsv"))
        if size - start <= _LARGEST_TEXT and _is_text(file) and not is_table:
            shutil.copyfileobj(file, target)
        else:
            try:
                lines = (
                    _table(file, path)
                    if is_table and size <= _LARGEST_TEXT
                    else _lines(file, path, 0)
                )
                target.writelines(f"{line}\n".encode(errors="backslashreplace") for line in lines)
            except _DAMAGED:  # not what it seemed to be, so its own bytes count
                file.seek(start)
                target.seek(0)
                target.truncate()
                target.write(f"{_bytes(file)}\n".encode())
    return Listing("file", mode, name, None, digest, size, start)


def _peek(file: IO[bytes], count: int) -> bytes:
    position, start = file.tell(), file.read(count)
    file.seek(position)
    return start


def _is_text(file: IO[bytes]) -> bool:
    start = _peek(file, 4096)
    return b"\0" not in start and "\ufffd" not in start.decode(errors="replace")[:-4]


def _bytes(file: IO[bytes]) -> str:
    return f"digest x{digest_of(file)}"


def _lines(file: IO[bytes], name: str, depth: int) -> Lines:
    start = _peek(file, 512)
    opener = next((each for magic, each in _COMPRESSED.items() if start.startswith(magic)), None)
    if depth > _DEEPEST or file.tell():
        yield _bytes(file)
    elif opener is not None:
        with opener(file) as inner:
            yield from _lines(inner, name.rpartition(".")[0], depth + 1)
    elif start.startswith(b"PK\x03\x04"):
        yield from _zip(file, name, depth)
    elif start[257:262] == b"ustar":
        yield from _tar(file, depth)
    else:
        yield from _single(file, name, start)


def _single(file: IO[bytes], name: str, start: bytes) -> Lines:
    if start.startswith(b"\x89HDF"):
        yield from _hdf5(file)
    elif start.startswith(b"SQLite format 3") and isinstance(file, io.BufferedReader):
        address = f"{Path(name).resolve().as_uri()}?immutable=1"
        with closing(sqlite3.connect(address, uri=True)) as database:
            yield from database.iterdump()
    elif name.endswith(".safetensors"):
        yield from _safetensors(file)
    elif pickles.is_pickle(start) and (lines := pickles.lines_of(file)) is not None:
        yield from lines
    elif name.endswith((".json", ".txt", ".jsonl", ".yaml")) and _is_text(file):
        yield from (line.decode(errors="backslashreplace").removesuffix("\n") for line in file)
    else:
        file.seek(0)
        yield _bytes(file)


def _zip(file: IO[bytes], name: str, depth: int) -> Lines:
    with zipfile.ZipFile(file) as archive:
        # torch.save names its one top folder after the file.
        tops = {each.partition("/")[0] for each in archive.namelist()}
        top = f"{tops.pop()}/" if len(tops) == 1 else ""
        for member in sorted(archive.infolist(), key=lambda each: each.filename):
            short = member.filename.removeprefix(top)
            if short in _UNCOUNTED_MEMBERS:
                continue
            with archive.open(member) as inner:
                if name.endswith(".keras") and short in ("config.json", "metadata.json"):
                    # These hold the date of saving, and the addresses of shared layers.
                    text = re.sub(
                        rb'"(shared_object_id|date_saved)": ("[^"]*"|\d+)', b"", inner.read()
                    )
                    yield f"{short}: {_bytes(io.BytesIO(text))}"
                elif short.startswith("data/"):  # a tensor's bytes, which may look like anything
                    yield f"{short}: {_bytes(inner)}"
                else:
                    yield from (f"{short}: {line}" for line in _lines(inner, short, depth + 1))


def _tar(file: IO[bytes], depth: int) -> Lines:
    with tarfile.open(fileobj=file) as archive:
        for member in sorted(archive, key=lambda each: each.name):
            inner = archive.extractfile(member) if member.isfile() else None
            lines = _lines(inner, member.name, depth + 1) if inner else iter([member.linkname])
            yield from (f"{member.name}: {line}" for line in lines)


def _safetensors(file: IO[bytes]) -> Lines:
    (length,) = struct.unpack("<Q", file.read(8))
    for name, entry in sorted(dict(json.loads(file.read(min(length, _LARGEST_TEXT)))).items()):
        if name == "__metadata__":
            yield from (f"{key}: {text}" for key, text in sorted(dict(entry or {}).items()))
        else:
            begin, end = entry["data_offsets"]
            file.seek(8 + length + begin)
            yield (
                f"{name}: {entry['dtype']} {entry['shape']} digest x{digest_of(file, end - begin)}"
            )


def _hdf5(file: IO[bytes]) -> Lines:
    try:
        h5py = importlib.import_module("h5py")
    except ImportError:
        yield _bytes(file)
        return
    with h5py.File(file, "r") as root:
        names = ["/"]
        root.visit(names.append)
        for name in names:
            node = root[name]
            yield from (
                f"{name} {key}: {_stored(value)}" for key, value in sorted(node.attrs.items())
            )
            yield f"{name}: {_stored(node[()])}" if isinstance(node, h5py.Dataset) else name


def _stored(value: Any) -> str:
    if not getattr(value, "shape", None):
        return repr(value.item() if hasattr(value, "item") else value)
    data = (
        repr(value.tolist()).encode()
        if value.dtype.hasobject or value.dtype.names
        else value.tobytes()
    )
    return f"{value.dtype} {list(value.shape)} digest x{xxh3_128_hexdigest(data)}"


def _table(file: IO[bytes], name: str) -> Lines:
    """Each cell with its column's name, which tells a duration from a result."""
    position, delimiter = file.tell(), "\t" if name.endswith(".tsv") else ","

    def rows() -> Iterator[list[str]]:
        return csv.reader(
            (line.decode(errors="backslashreplace") for line in file), delimiter=delimiter
        )

    file.seek(0)
    header = next(rows(), [])
    file.seek(position)
    has_names = all(re.match(r"\s*([^\W\d]|$)", cell) for cell in header)
    for row in rows():
        is_labelled = has_names and len(row) == len(header) and row != header
        yield ", ".join(f"{a}={b!r}" for a, b in zip(header, row)) if is_labelled else repr(row)
