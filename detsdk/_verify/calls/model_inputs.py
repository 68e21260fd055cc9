"""A model's inputs: from the user's file, or made from its signature."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from detsdk._contracts.model import InputSpec
from detsdk.errors import UsageError, describe

_BATCH, _LENGTH, _SIDE, _TOKENS = 3, 8, 64, 100


def read(path: str) -> dict[str, Any]:
    """By name. An array that was saved without one is arr_0, arr_1, and so on."""
    try:
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise UsageError(f"{path} is not a .npy or .npz file. Save it with numpy.save.")
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            arrays = {name: loaded[name] for name in loaded.files}
    except UsageError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        if "allow_pickle" in str(error):
            raise UsageError(f"{path} holds Python objects, and nothing is unpickled.") from None
        raise UsageError(f"Cannot read the input {path}: {describe(error)}") from None
    if not arrays or not all(isinstance(each, np.ndarray) for each in arrays.values()):
        raise UsageError(f"{path} must hold arrays, and nothing else.")
    return arrays


def split(arrays: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Into positional and keyword arguments."""
    unnamed = [f"arr_{number}" for number in range(len(arrays)) if f"arr_{number}" in arrays]
    return [arrays[name] for name in unnamed], {k: v for k, v in arrays.items() if k not in unnamed}


def fitted(arrays: Mapping[str, Any], specs: Sequence[InputSpec], path: str) -> list[Any]:
    """In the signature's order. Caffe, for one, would abort at a wrong shape."""
    args, kwargs = split(arrays)
    names = [spec.name for spec in specs]
    given = (
        {**dict(zip(names, args)), **kwargs}
        if len(arrays) > 1
        else dict(zip(names, arrays.values()))
    )
    if len(arrays) != len(names) or given.keys() != set(names):
        raise UsageError(
            f"{path} holds {', '.join(arrays)}, and the model takes {', '.join(names)}."
        )
    for spec in specs:
        array = given[spec.name]
        fits = array.ndim == len(spec.shape) and all(
            n in (None, m) for n, m in zip(spec.shape, array.shape)
        )
        if not fits or (array.dtype.name != spec.dtype and array.dtype.kind not in "US"):
            shape = ", ".join("any" if size is None else str(size) for size in spec.shape)
            raise UsageError(
                f"The model takes {spec.name} as {spec.dtype} ({shape}), and {path} has "
                f"{array.dtype.name} {array.shape}."
            )
    return [given[name] for name in names]


def made(specs: Sequence[InputSpec], seed: int) -> list[Any]:
    generator = np.random.RandomState(seed)  # NumPy never changes this one's numbers
    return [_made(spec, generator) for spec in specs]


def _made(spec: InputSpec, generator: Any) -> Any:
    other = _SIDE if len(spec.shape) > 3 else _LENGTH
    shape = [(other if axis else _BATCH) if n is None else n for axis, n in enumerate(spec.shape)]
    name = spec.name.lower()
    if spec.dtype not in np.sctypeDict or np.dtype(spec.dtype).kind not in "fiub":
        raise UsageError(f"detsdk cannot make {spec.name}, which is {spec.dtype}. Pass --input.")
    if "mask" in name:
        values = np.ones(shape)
    elif np.dtype(spec.dtype).kind == "f":
        values = generator.standard_normal(shape)
    else:  # 0 and 1 are safe as any index
        is_wide = name == "input_ids" or spec.dtype == "uint8"
        values = generator.randint(_TOKENS if is_wide else 2, size=shape)
    return np.asarray(values).astype(spec.dtype)


def negative(arrays: Sequence[Any], specs: Sequence[InputSpec]) -> list[Any]:
    """A few random values can miss a fault that needs a whole window below zero."""
    return [
        np.asarray(-abs(array))
        if array.dtype.kind == "f" and "mask" not in spec.name.lower()
        else array
        for array, spec in zip(arrays, specs)
    ]
