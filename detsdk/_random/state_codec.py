"""A generator's state as plain data, and back."""

from __future__ import annotations

import base64
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from detsdk._python.objects import type_name
from detsdk.errors import UnsavableError


def encode(value: Any) -> Any:
    """Return a state as data that JSON and `torch.load(weights_only=True)` give back unchanged."""
    kind = type(value)
    if value is None or kind in (bool, str) or (kind is int and abs(value) <= 2**53):
        return value
    if kind is list:
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [encode(item) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, int):
        return {"int": hex(value)}
    if kind is float:
        return {"float": value.hex()}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    return _encode_array(value)


def _encode_array(value: Any) -> dict[str, Any]:
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.device.type == "cpu":
        return {"tensor": encode(value.detach().numpy())}
    if numpy and isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype.kind in "biufc":
        parts = [value.dtype.str, list(value.shape), encode(value.tobytes())]
        return {"array" if isinstance(value, numpy.ndarray) else "scalar": parts}
    raise UnsavableError(f"its state holds the type {type_name(value)}, which is not plain data")


def _decode_array(parts: Any) -> Any:
    dtype, shape, data = parts
    return import_module("numpy").frombuffer(decode(data), dtype).reshape(shape).copy()


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "tuple": lambda items: tuple(map(decode, items)),
    "dict": lambda pairs: {decode(key): decode(item) for key, item in pairs},
    "int": lambda text: int(text, 16),
    "float": float.fromhex,
    "bytes": base64.b64decode,
    "array": _decode_array,
    "scalar": lambda parts: _decode_array(parts)[()],
    "tensor": lambda array: sys.modules["torch"].from_numpy(decode(array)),
}


def decode(value: Any) -> Any:
    """Return the state that `encode` was given."""
    if isinstance(value, (list, tuple)):
        return [decode(item) for item in value]
    if isinstance(value, Mapping):
        [(tag, content)] = value.items()
        return _DECODERS[tag](content)
    return value
