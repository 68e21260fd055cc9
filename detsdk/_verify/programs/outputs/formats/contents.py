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
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from detsdk._run_context.listings import SAMPLED, with_sample
from detsdk._verify.programs.outputs.formats import pickles, tf_checkpoints, tfevents

_LARGEST_TEXT = 256 << 20  # bytes
_LARGEST_TABLE = 1_000_000  # cells
_DEEPEST = 4
_SQLITE = b"SQLite format 3"
_TABLES = (".csv", ".tsv")
_ZLIB = (b"x\x01", b"x^", b"x\x9c", b"x\xda")
_DAMAGED = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, pickle.UnpicklingError),
    *(csv.Error, sqlite3.Error, struct.error),
    *(EOFError, RuntimeError, ValueError, OSError, LookupError, TypeError),
)
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
#: A checksum of the other members, and a tool's name and date.
_UNCOUNTED_MEMBERS = (".data/serialization_id",)
#: In a .keras file: the date of saving, and the addresses of shared layers.
_KERAS_EXTRAS = re.compile(rb'"(shared_object_id|date_saved)": ("[^"]*"|\d+)')

Lines = Iterator[str]


def digest_of(file: IO[bytes], limit: float = float("inf")) -> str:
    """The digest of the rest of a file, or of its next `limit` bytes."""
    digest = xxh3_128()
    while chunk := file.read(int(min(limit, 1 << 20))):
        digest.update(chunk)
        limit -= len(chunk)
    return digest.hexdigest()


def digest_of_file(path: Path) -> str:
    """The digest of a file, and of the log beside it that holds a database's newest rows."""
    digests = []
    for each in filter(Path.is_file, (path, Path(f"{path}-wal"))):
        with each.open("rb") as file:
            digests.append(digest_of(file))
    return "".join(digests)


def _is_sqlite(file: IO[bytes]) -> bool:
    return _peek(file, len(_SQLITE)) == _SQLITE


def stands_for_others(path: Path) -> bool:
    """Whether it is a database, which is read with its log, or the index of a checkpoint."""
    with path.open("rb") as file:
        return _is_sqlite(file) or tf_checkpoints.is_index(file)


def write_listing(path: Path, name: str, listing: Path) -> None:
    """Write the lines that stand for a file's contents."""
    with path.open("rb") as file, listing.open("wb") as target:
        is_short = path.stat().st_size <= _LARGEST_TEXT
        if is_short and _is_text(file) and not name.endswith(_TABLES):
            shutil.copyfileobj(file, target)
            return
        lines = _database(path) if _is_sqlite(file) else _lines(file, name, 0, is_short=is_short)
        try:
            target.writelines(f"{line}\n".encode(errors="backslashreplace") for line in lines)
        except _DAMAGED:  # not what it seemed to be, so its own bytes count
            file.seek(0)
            target.seek(0)
            target.truncate()
            target.write(f"{_bytes(file)}\n".encode())


def _database(path: Path) -> Lines:
    """A database's statements. One with a log is read from a copy, since that writes to it."""
    with tempfile.TemporaryDirectory() as folder:
        address = f"{path.resolve().as_uri()}?immutable=1"
        if (log := Path(f"{path}-wal")).is_file():
            shutil.copyfile(log, Path(folder, "copy-wal"))
            address = Path(shutil.copyfile(path, Path(folder, "copy"))).as_uri()
        with closing(sqlite3.connect(address, uri=True)) as database:
            schema: list[str] = []
            for statement in database.iterdump():
                if statement.startswith("CREATE"):
                    # SQLAlchemy makes a table's indices and constraints in an order that varies.
                    schema += (part.strip(" \t,") for part in statement.splitlines())
                else:
                    yield statement
            yield from sorted(schema)


def _peek(file: IO[bytes], count: int) -> bytes:
    position, start = file.tell(), file.read(count)
    file.seek(position)
    return start


def _is_text(file: IO[bytes]) -> bool:
    start = _peek(file, 4096)
    return b"\0" not in start and "\ufffd" not in start.decode(errors="replace")[:-4]


def _bytes(file: IO[bytes]) -> str:
    return f"digest x{digest_of(file)}"


def _lines(file: IO[bytes], name: str, depth: int, *, is_short: bool = True) -> Lines:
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
    elif start.startswith(_ZLIB) and is_short and (inner := _inflated(file)):
        yield from _lines(inner, name, depth + 1)
    elif is_short and _is_text(file) and not pickles.is_pickle(start):
        yield from _table(file, name) if name.endswith(_TABLES) else text_lines(file)
    else:
        yield from _single(file, name, start)


def _inflated(file: IO[bytes]) -> IO[bytes] | None:
    """The contents of bare zlib, as joblib writes it. None if the file only begins alike."""
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(_peek(file, _LARGEST_TEXT), _LARGEST_TEXT)
    except zlib.error:
        return None
    return io.BytesIO(data) if inflater.eof and not inflater.unused_data else None


def text_lines(file: IO[bytes]) -> Lines:
    """A file's lines, with escapes for the bytes that are not UTF-8."""
    return (line.decode(errors="backslashreplace").removesuffix("\n") for line in file)


def _single(file: IO[bytes], name: str, start: bytes) -> Lines:
    if start.startswith(b"\x89HDF"):
        yield from _hdf5(file)
    elif name.endswith(".index") and tf_checkpoints.is_index(file):
        yield from tf_checkpoints.lines_of(file)
    elif start.startswith(b"%PDF"):
        yield _bytes(io.BytesIO(re.sub(rb"/(CreationDate|ModDate) ?\(D:[^)]*\)", b"", file.read())))
    elif "tfevents" in name:
        yield from tfevents.lines_of(file)
    elif start.startswith(b"\x93NUMPY"):
        yield _npy(file)
    elif start.startswith((b"PAR1", b"ARROW1")):
        yield from _arrow(file, is_parquet=start.startswith(b"PAR1"))
    elif name.endswith(".safetensors"):
        yield from _safetensors(file)
    elif pickles.is_pickle(start) and (lines := pickles.lines_of(file)) is not None:
        yield from lines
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
                    yield f"{short}: {_bytes(io.BytesIO(_KERAS_EXTRAS.sub(b'', inner.read())))}"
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


def _npy(file: IO[bytes]) -> str:
    npy = np.lib.format
    is_first = npy.read_magic(file) == (1, 0)
    dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)[2]
    sample = pickles.sample_of(file.read(SAMPLED * dtype.itemsize), dtype)
    file.seek(0)
    return with_sample(digest_of(file), sample)


def _arrow(file: IO[bytes], *, is_parquet: bool) -> Lines:
    """Its cells, if PyArrow is here and they are few."""
    try:
        module = importlib.import_module("pyarrow.parquet" if is_parquet else "pyarrow.feather")
    except ImportError:
        module = None
    is_small = file.seek(0, io.SEEK_END) <= 8 * _LARGEST_TABLE
    file.seek(0)
    table = module.read_table(io.BytesIO(_peek(file, -1))) if module and is_small else None
    if table is None or table.num_rows * table.num_columns > _LARGEST_TABLE:
        yield _bytes(file)
        return
    yield from table.schema.to_string(truncate_metadata=False).splitlines()
    for row in table.to_pylist():
        yield ", ".join(f"{name}={cell!s}" for name, cell in row.items())


def _safetensors(file: IO[bytes]) -> Lines:
    (length,) = struct.unpack("<Q", file.read(8))
    for name, entry in sorted(dict(json.loads(file.read(min(length, _LARGEST_TEXT)))).items()):
        if name == "__metadata__":
            yield from (f"{key}: {text}" for key, text in sorted(dict(entry or {}).items()))
        else:
            begin, end = entry["data_offsets"]
            file.seek(8 + length + begin)
            digest = digest_of(file, end - begin)
            yield f"{name}: {entry['dtype']} {entry['shape']} digest x{digest}"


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
            for key, value in sorted(node.attrs.items()):
                yield f"{name} {key}: {_stored(value)}"
            yield f"{name}: {_stored(node[()])}" if isinstance(node, h5py.Dataset) else name


def _stored(value: Any) -> str:
    if not getattr(value, "shape", None):
        return repr(value.item() if hasattr(value, "item") else value)
    has_parts = value.dtype.hasobject or value.dtype.names
    data = repr(value.tolist()).encode() if has_parts else value.tobytes()
    return f"{value.dtype} {list(value.shape)} digest x{xxh3_128_hexdigest(data)}"


def _table(file: IO[bytes], name: str) -> Lines:
    """Each cell with its column's name, which tells a duration from a result."""
    lines = (line.decode(errors="backslashreplace") for line in file)
    rows = csv.reader(lines, delimiter="\t" if name.endswith(".tsv") else ",")
    if (header := next(rows, None)) is None:
        return
    yield repr(header)
    has_names = all(re.match(r"\s*([^\W\d]|$)", cell) for cell in header)
    for row in rows:
        is_labelled = has_names and len(row) == len(header) and row != header
        yield ", ".join(f"{a}={b!r}" for a, b in zip(header, row)) if is_labelled else repr(row)
