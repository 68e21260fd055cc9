"""What the command line can name besides a script: a model file, or module:function."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
from pathlib import Path
from typing import Any

from detsdk._contracts import Library
from detsdk._contracts.model import LoadedModel
from detsdk._libraries import all_libraries
from detsdk.errors import UsageError, choices_hint, describe

_PICKLED = (".pt", ".pth", ".h5", ".safetensors", ".ckpt", ".pkl")
_FUNCTION = re.compile(r"(.+\.py|\w+(?:\.\w+)*):(\w+(?:\.\w+)*)")


def _missing(message: str) -> UsageError:
    return UsageError(message, code="no-model")


def _loaders(kind: str) -> list[Library]:
    """The libraries that can load a kind of model file, the preferred ones first."""
    able = [each for each in all_libraries() if kind in (*each.loads, *each.also_loads)]
    return sorted(able, key=lambda each: kind not in each.loads)


def kind_of(target: str) -> str | None:
    """A kind that a manifest `loads`, "function", or None for a script."""
    suffix = Path(target).suffix.lower()
    if os.path.isfile(os.path.join(target, "saved_model.pb")):
        return "SavedModel"
    if suffix in _PICKLED:
        raise UsageError(
            f"{target} is not a kind of model that detsdk loads. Export it as .onnx, .pt2 or "
            ".keras, or load it in your own code and name that as module:function.",
            code="bad-model",
        )
    if _loaders(suffix):
        return suffix
    return "function" if _FUNCTION.fullmatch(target) and not os.path.exists(target) else None


def load_model(target: str, weights: str | None) -> LoadedModel:
    """The model in a file, from the first installed library that reads its kind."""
    kind, path = kind_of(target) or "", Path(target)
    stored = Path(weights or path.with_suffix(".caffemodel")) if kind == ".prototxt" else None
    if not path.exists():
        raise _missing(f"The model {target!r} does not exist in {os.getcwd()}.")
    if stored and not stored.is_file():
        raise _missing(f"The weights {str(stored)!r} do not exist. Name them with --weights.")
    library = next((each for each in _loaders(kind) if each.is_installed), None)
    if library is None:
        names = " or ".join(each.name for each in _loaders(kind))
        raise UsageError(
            f"Loading {target} needs {names}, which is not installed.", code="bad-model"
        )
    importlib.import_module(library.module)
    try:
        return library.model.load(path.absolute(), stored and stored.absolute())
    except UsageError:
        raise
    except Exception as error:
        message = f"{library.name} cannot load {target}: {describe(error)}"
        raise UsageError(message, code="bad-model") from error


def load_function(target: str) -> Any:
    """What "module:function" or "file.py:function" names. The import's own errors pass through."""
    place, _, name = target.rpartition(":")
    is_file = place.endswith(".py")
    if is_file and not os.path.isfile(place):
        raise _missing(f"The file {place!r} does not exist in {os.getcwd()}.")
    folder, module = (os.path.dirname(place), Path(place).stem) if is_file else ("", place)
    sys.path.insert(0, os.path.abspath(folder))
    try:
        imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise _missing(f"There is no module {module!r}, here or installed.") from None
    try:
        return functools.reduce(getattr, name.split("."), imported)
    except AttributeError:
        known = [key for key, value in vars(imported).items() if callable(value)]
        raise _missing(f"{place} has no {name!r}. {choices_hint(name, known)}") from None
