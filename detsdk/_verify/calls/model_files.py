"""What the command line can name besides a script: a model file, or module:function."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detsdk._contracts import Library
from detsdk._contracts.model import Function, LoadedModel
from detsdk._libraries import all_libraries
from detsdk._python.objects import type_name
from detsdk._verify.calls import reference_file
from detsdk.errors import UsageError, choices_hint, describe

_PICKLED = (".pt", ".pth", ".h5", ".safetensors", ".ckpt", ".pkl")
_FUNCTION = re.compile(r"(.+\.py|\w+(?:\.\w+)*):(\w+(?:\.\w+)*)")


@dataclass(frozen=True)
class Target:
    """A model file or a function, and what the command line gives with it."""

    name: str
    input: str | None = None
    weights: str | None = None
    #: The library that is to load it.
    runtime: str | None = None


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


def is_model(reference: str, *, or_function: bool = False) -> bool:
    """Whether a reference names a model and no stored result, by its contents or else its name."""
    if reference_file.is_stored(Path(reference)):
        return False
    if Path(reference).suffix.lower() in _PICKLED:
        return True
    kind = kind_of(reference)
    return kind is not None and (or_function or kind != "function")


def load_reference(name: str) -> Function:
    """The model or the function that a reference names."""
    if kind_of(name) != "function":
        return load_model(name).fn
    from detsdk._values.models import as_function

    if not callable(fn := as_function(load_function(name))):
        message = f"The reference {name} is no model or function, but {type_name(fn)}."
        raise UsageError(message, code="not-callable")
    return fn  # type: ignore[no-any-return]


def load_model(target: str, weights: str | None = None, runtime: str | None = None) -> LoadedModel:
    """The model in a file, from `runtime` or else the first installed library that reads it."""
    kind, path = kind_of(target) or "", Path(target)
    stored = Path(weights or path.with_suffix(".caffemodel")) if kind == ".prototxt" else None
    if not path.exists():
        raise _missing(f"The model {target!r} does not exist in {os.getcwd()}.")
    if stored and not stored.is_file():
        raise _missing(f"The weights {str(stored)!r} do not exist. Name them with --weights.")
    loaders = [each for each in _loaders(kind) if runtime in (None, each.name, each.module)]
    if not loaders:
        names = " or ".join(each.name for each in _loaders(kind))
        message = f"--runtime names {runtime!r}, and {target} is loaded by {names}."
        raise UsageError(message, code="bad-option")
    library = next((each for each in loaders if each.is_installed), None)
    if library is None:
        names = " or ".join(each.name for each in loaders)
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
