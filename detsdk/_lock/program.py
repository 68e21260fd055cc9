"""The program named on the command line."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from detsdk.errors import UsageError

_MODEL_FILES = (".onnx", ".pt", ".pt2", ".pth", ".keras", ".h5", ".prototxt", ".safetensors")


@dataclass(frozen=True)
class Program:
    """A script, module or command that has been found, and how to start it."""

    name: str
    command: tuple[str, ...]
    is_this_python: bool

    @classmethod
    def script(cls, words: Sequence[str]) -> Program:
        """Return a script with its arguments."""
        path = words[0]
        if not os.path.exists(path):
            hint = (
                f" To run a command, put -- before it: -- {path} ..." if shutil.which(path) else ""
            )
            raise UsageError(
                f"The script {path!r} does not exist in {os.getcwd()}.{hint}",
                code="program-not-found",
            )
        if os.path.isdir(path) and not os.path.isfile(os.path.join(path, "__main__.py")):
            raise UsageError(
                f"{path!r} is a folder without a __main__.py, not a script.",
                code="program-not-found",
            )
        if path.endswith((*_MODEL_FILES, ".ipynb", ".sh")) or _is_binary(path):
            raise UsageError(
                f"{path!r} is not a Python script. To run a command, put -- before it.",
                code="program-not-found",
            )
        return cls(path, (sys.executable, *words), True)

    @classmethod
    def module(cls, words: Sequence[str]) -> Program:
        """Return a module with its arguments, as after `python -m`."""
        name = words[0]
        if not _is_runnable_module(name):
            hint = " To run a script, drop the -m." if os.path.isfile(name) else ""
            raise UsageError(
                f"The module {name!r}, given with -m, was not found or has no __main__.{hint}",
                code="program-not-found",
            )
        return cls(name, (sys.executable, "-m", *words), True)

    @classmethod
    def any_command(cls, words: Sequence[str]) -> Program:
        """Return a command with its arguments."""
        if shutil.which(words[0]) is None:
            if words[0].endswith(".py") and os.path.isfile(words[0]):
                return cls.script(words)
            raise UsageError(
                f"The command {words[0]!r} was not found, or is not executable.",
                code="program-not-found",
            )
        if os.path.basename(words[0]).startswith("python"):
            _refuse_isolation(words[1:])
        return cls(" ".join(words[:2]) + (" ..." if words[2:] else ""), tuple(words), False)

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Turn a failure to start it into an error for the user."""
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"Cannot start {self.command[0]!r}: {error.strerror}.", code="cannot-start"
            ) from None


def _is_binary(path: str) -> bool:
    if not os.path.isfile(path) or path.endswith(".pyc") or zipfile.is_zipfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return b"\0" in file.read(1024)
    except OSError as error:
        raise UsageError(
            f"Cannot read the script {path!r}: {error.strerror}.", code="program-not-found"
        ) from None


def _is_runnable_module(name: str) -> bool:
    """Search for a module in folders, since importlib would import its package to find it."""
    top, *inner = name.split(".")
    if not all((top, *inner)) or re.search(r"[\s/\\]", name):
        return False
    search = importlib.machinery.PathFinder.find_spec
    spec = search(top, [os.getcwd(), *sys.path]) or importlib.util.find_spec(top)
    for part in inner:
        spec = spec and search(part, list(spec.submodule_search_locations or ()))
    if spec is None or spec.submodule_search_locations is None:
        return spec is not None
    return search("__main__", list(spec.submodule_search_locations)) is not None


def _refuse_isolation(arguments: Sequence[str]) -> None:
    words = iter(arguments)
    for argument in words:
        if argument in ("-", "--") or not re.match(r"-(?![bBdiOPqRsuvx]*[cm])", argument):
            return
        if re.fullmatch(r"-[bBdiOPqRsuvx]*[WX]|--check-hash-based-pycs", argument):
            next(words, None)  # the option's value
        if re.match(r"-[bBdiOPqRsuvx]*[EIS]", argument):
            raise UsageError(
                f"Python cannot be locked from outside under {argument}. Drop the option, or make "
                "`import detsdk.auto` the script's first line.",
                code="cannot-start",
            )
