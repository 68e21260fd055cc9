"""What is known of the program to verify: its text, its words, its package and its libraries."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import Any

from detsdk._environment.installs import versions_of
from detsdk._libraries import all_libraries
from detsdk._lock.program import Program
from detsdk._verify.programs.run_result import RunResult
from detsdk._verify.report import describe_environment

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


def environment_of(program: Program, run: RunResult) -> dict[str, Any]:
    """A report's `environment`. It has the libraries only if the program runs in this Python."""
    versions = {
        library.name: next(iter(versions_of(library).values()), None) or "unknown"
        for library in all_libraries()
        if (program.is_this_python or run.observed.is_this_python)
        and library.packages
        and library.is_installed
    }
    return describe_environment(run.lock.last_lock, versions)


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
