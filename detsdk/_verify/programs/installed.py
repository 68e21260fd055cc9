"""Telling when the program to verify is an installed package, whose code then counts as its own."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from detsdk._libraries import all_libraries
from detsdk._lock.program import Program

#: They run other people's programs.
_LAUNCHERS = {"pytest", "detsdk", *(each.module.partition(".")[0] for each in all_libraries())}
_LONGEST_ENTRY_SCRIPT = 2000  # bytes


def _scripts_of(program: Program) -> list[str]:
    """The Python files that the command names."""
    return [each for each in program.command if each.endswith(".py") and os.path.isfile(each)]


def text_of(program: Program) -> str:
    """The text of the Python files that the command names."""
    readable = (Path(each) for each in _scripts_of(program) if os.access(each, os.R_OK))
    return "".join(each.read_text("utf-8", "replace") for each in readable)


def arguments_of(program: Program) -> list[str]:
    """The command's words, without those that name the program's code."""
    words, scripts = program.command, _scripts_of(program)
    if program.is_this_python:
        return list(words[3 if words[1] == "-m" else 2 :])
    return [each for each in words[1:] if each not in scripts]


def package_of(program: Program) -> str | None:
    """The package that `-m` names, or that a command's entry script imports."""
    words = program.command
    if _scripts_of(program):
        return None
    modules = [name for option, name in zip(words, words[1:]) if option == "-m"]
    packages = (each.partition(".")[0] for each in (*modules, *_imported_by(words[0])))
    return next((each for each in packages if each.isidentifier() and each not in _LAUNCHERS), None)


def _imported_by(command: str) -> list[str]:
    path = shutil.which(command)
    if path is None or not os.access(path, os.R_OK):
        return []
    with open(path, "rb") as file:
        start = file.read(_LONGEST_ENTRY_SCRIPT).decode(errors="replace")
    is_entry_script = "sys.exit(" in start
    return re.findall(r"(?m)^from ([\w.]+) import \w+$", start) if is_entry_script else []
