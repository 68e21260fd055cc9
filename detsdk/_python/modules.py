"""Which modules are there, found out without importing any."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # this runs before a restart
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

_STDLIB = os.path.dirname(os.__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_loaded(name: str) -> bool:
    return sys.modules.get(name) is not None


def loaded(name: str) -> Any:
    """A module that the program has imported."""
    if not is_loaded(name):
        raise LookupError(f"the module {name} is not loaded")
    return sys.modules[name]


class LazyModule:
    """Stands for a module at the top of a file that may be imported before that module is."""

    __name = ""  # copying looks for attributes before there is one

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        if not is_loaded(self.__name):  # hasattr() must not raise, for tools that search modules
            raise AttributeError(f"the module {self.__name} is not loaded")
        return getattr(sys.modules[self.__name], attribute)


def attribute_at(target: str) -> tuple[Any, str]:
    """The owner and the name of "module:Class.attribute", in a module that is loaded."""
    module, _, path = target.partition(":")
    *owners, name = path.split(".")
    owner = loaded(module)
    for each in owners:
        owner = getattr(owner, each)
    return owner, name


def location(name: str) -> str | None:
    """The file that importing a top-level module would run."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    import importlib.util

    spec = importlib.util.find_spec(name)
    # A bare folder named "torch" is a namespace package without a location, not the library.
    return spec.origin if spec and spec.has_location else None


def folder_of(package: str) -> Path:
    from pathlib import Path  # lock() does without it, which saves a twentieth of its time

    return Path(location(package) or "").parent


def _is_third_party(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def is_stdlib_file(path: str) -> bool:
    return path.startswith("<frozen ") or (path.startswith(_STDLIB) and not _is_third_party(path))


def is_detsdk_file(path: str) -> bool:
    return path.startswith(_PACKAGE)


def is_user_file(path: str) -> bool:
    return not (is_stdlib_file(path) or _is_third_party(path) or is_detsdk_file(path))
