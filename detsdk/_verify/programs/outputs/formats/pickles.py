"""What a pickle holds, read without running any of it."""

from __future__ import annotations

import io
import math
import pickle
import re
from collections.abc import Iterator
from typing import IO, Any, ClassVar

import numpy as np
from xxhash import xxh3_128_hexdigest

from detsdk._run_context.listings import SAMPLED, with_sample

_LARGEST = 1 << 30  # bytes
_LONGEST_TEXT = 10_000
#: torch's old format, which `pickle.dump(tensor)` uses too, names storages by their addresses.
_OLD_TORCH = 0x1950A86A20F9469CFC6C
_WIDTHS = {
    **dict.fromkeys(("Double", "Long", "ComplexFloat"), 8),
    **dict.fromkeys(("Half", "BFloat16", "Short"), 2),
    "Float": 4,
    "Int": 4,
    "ComplexDouble": 16,
}
_DAMAGED = (
    *(pickle.UnpicklingError, EOFError, ValueError, TypeError, AttributeError, LookupError),
    *(RecursionError, MemoryError, OverflowError),
)


class _Inert:
    """Stands in for every class and function, and keeps what it is given."""

    parts: list[Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> _Inert:
        self = super().__new__(cls)
        self.parts = [*args, kwargs] if kwargs else list(args)
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self.parts.append({key: value})

    def append(self, item: Any) -> None:
        self.parts.append(item)

    __setstate__ = add = append

    def __call__(self, *args: Any) -> _Inert:
        return _Inert(self, *args)


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storages: list[list[Any]] = []

    def find_class(self, module: str, name: str) -> Any:
        return type(name, (_Inert,), {})

    def persistent_load(self, identifier: Any) -> Any:
        if isinstance(identifier, tuple):
            self.storages.append(list(identifier))
            return self.storages[-1]
        return identifier


class _JoblibReader(pickle._Unpickler):
    """Reads joblib's pickles, in which each array's bytes follow an object that describes it."""

    find_class = _Reader.find_class

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._file = file

    def _load_build(self: Any) -> None:
        self.load_build()
        if type(wrapper := self.stack[-1]).__name__ != "NumpyArrayWrapper":
            return
        facts = wrapper.parts[-1]
        if (dtype := _dtype(facts["dtype"])).hasobject:
            wrapper.parts.append(_Reader(self._file).load())
            return
        if facts.get("numpy_array_alignment_bytes"):
            self._file.read(self._file.read(1)[0])
        size = math.prod(facts["shape"]) * dtype.itemsize
        wrapper.parts.append(_Numbers(self._file.read(size), dtype))

    dispatch: ClassVar[Any] = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: _load_build}


class _Numbers:
    """The bytes of a NumPy array or scalar."""

    def __init__(self, data: bytes, dtype: np.dtype[Any]) -> None:
        self._text = with_sample(xxh3_128_hexdigest(data), sample_of(data, dtype))

    def __repr__(self) -> str:
        return self._text


def sample_of(data: bytes, dtype: np.dtype[Any]) -> Iterator[str]:
    """The first values of an array of numbers."""
    return map(repr, np.frombuffer(data, dtype)[:SAMPLED].tolist() if dtype.kind in "fi" else ())


def _dtype(pickled: _Inert) -> np.dtype[Any]:
    return np.dtype(str(pickled.parts[0]))


def _with_numbers(parts: Any) -> Any:
    """The parts with the bytes of an array or scalar, which lie beside their dtype, read."""
    if not isinstance(parts, (list, tuple)):
        return parts
    dtype = next((each for each in parts if type(each).__name__ == "dtype"), None)
    if dtype is None or dtype.parts[0] not in ("f4", "f8", "i8"):
        return parts
    return type(parts)(
        _Numbers(bytes(each), _dtype(dtype)) if isinstance(each, (bytes, bytearray)) else each
        for each in parts
    )


def is_pickle(start: bytes) -> bool:
    """Whether a file that begins with these bytes may be a pickle."""
    return start[:1] == b"\x80" and start[1:2] in (b"\2", b"\3", b"\4", b"\5")


def lines_of(file: IO[bytes]) -> list[str] | None:
    """The lines that stand for its contents. None if it is too large, or more than pickles."""
    if file.seek(0, io.SEEK_END) > _LARGEST:
        return None
    file.seek(0)
    try:
        return list(_lines(_load(io.BytesIO(file.read())), "", {}))
    except _DAMAGED:
        return None


def _load(file: io.BytesIO) -> Any:
    is_joblibs = b"NumpyArrayWrapper" in file.getvalue()
    loaded = [(_JoblibReader if is_joblibs else _Reader)(file).load()]
    if loaded == [_OLD_TORCH]:
        loaded = [_load_old_torch(file)]
    while file.tell() < len(file.getbuffer()):
        loaded.append(_Reader(file).load())
    return loaded if loaded[1:] else loaded[0]


def _load_old_torch(file: io.BytesIO) -> Any:
    for _ in "the version", "the system":
        _Reader(file).load()
    reader = _Reader(file)
    saved, storages = reader.load(), [each for each in reader.storages if each[0] == "storage"]
    kinds = {each[2]: each[1].__name__.removesuffix("Storage") for each in storages}
    contents = {}
    for key in _Reader(file).load():
        count = int.from_bytes(file.read(8), "little")
        contents[key] = b"\0" + file.read(count * _WIDTHS.get(kinds[key], 1))
    for each in storages:
        each[2] = contents[each[2]]
    return saved


def _lines(value: Any, place: str, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, (_Inert, list, dict)):
        if id(value) in seen:
            yield f"{place}: as {seen[id(value)][0]}"
            return
        seen[id(value)] = place, value
    if isinstance(value, _Inert):
        yield from _inert(value, place, seen)
    elif isinstance(value, dict):
        yield f"{place}: dict of {len(value)}"
        for key, item in value.items():
            is_plain = isinstance(key, str) and re.fullmatch(r"[\w./]+", key)
            name = key if is_plain else "; ".join(_lines(key, "", seen))
            yield from _lines(item, f"{place} {name}", seen)
    elif isinstance(value, (list, tuple)):
        yield f"{place}: {type(value).__name__} of {len(value)}"
        for item in value:
            yield from _lines(item, place, seen)
    elif isinstance(value, (set, frozenset)):
        yield from sorted("; ".join(_lines(each, place, dict(seen))) for each in value)
    else:
        yield f"{place}: {_atom(value)}".lstrip()


def _inert(value: _Inert, place: str, seen: dict[int, Any]) -> Iterator[str]:
    name, parts = type(value).__name__, value.parts
    yield f"{place}: {name}"
    if name == "_load_from_bytes":
        parts = [_load(io.BytesIO(parts[0]))]
    elif name == "datetime" and parts:
        packed = parts[0].parts[0].encode("latin-1") if isinstance(parts[0], _Inert) else parts[0]
        year, micros = int.from_bytes(packed[:2], "big"), int.from_bytes(packed[7:], "big")
        moment = "{}-{:02}-{:02} {:02}:{:02}:{:02}.{:06}".format(year, *packed[2:7], micros)
        parts = [moment, *parts[1:]]
    elif name in ("_reconstruct", "_frombuffer", "scalar"):
        parts = _with_numbers(list(map(_with_numbers, parts)))
    elif name == "encode":  # bytes, in the oldest protocol that has a header
        parts = [str(parts[0]).encode()]
    for part in parts:
        yield from _lines(part, place, seen)


def _atom(value: Any) -> str:
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        value = value.encode("utf-8", "surrogatepass")
    if isinstance(value, (bytes, bytearray, memoryview)):
        return f"digest x{xxh3_128_hexdigest(value)}"
    is_huge = isinstance(value, int) and value.bit_length() > 999
    return format(value, "#x") if is_huge else repr(value)
