"""Finding the cases, without running their programs."""

from __future__ import annotations

import ast
import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from detsdk._libraries import all_libraries
from detsdk.errors import UsageError

REPEATS, CHECK, BENCHMARK = "repeats", "check", "benchmark"


@dataclass(frozen=True)
class Case:
    """A marked function in a library's `selftest/` folder."""

    library: str
    program: Path
    function: str
    kind: str
    controls: tuple[str, ...]
    calls: int = 4
    fresh: bool = False

    @property
    def name(self) -> str:
        return f"{self.library}.{self.program.stem}.{self.function}"


def all_cases() -> list[Case]:
    """The cases of every library and plugin, installed or not."""
    return [
        case
        for library in all_libraries()
        if library.folder
        for program in sorted(Path(library.folder, "selftest").glob("*.py"))
        for case in _cases_in(library.name, program)
    ]


def chosen(patterns: Sequence[str]) -> list[Case]:
    """The cases whose names hold one of the globs, or all if there is none."""
    cases = all_cases()
    found = {each: fnmatch.filter([c.name for c in cases], f"*{each}*") for each in patterns}
    for pattern, names in found.items():
        if not names:
            message = f"No case matches {pattern!r}. `detsdk selftest --list` names them."
            raise UsageError(message, code="bad-option")
    wanted = {name for names in found.values() for name in names}
    return [case for case in cases if case.name in wanted or not patterns]


def _cases_in(library: str, program: Path) -> Iterator[Case]:
    for node in ast.parse(program.read_bytes(), str(program)).body:
        if not isinstance(node, ast.FunctionDef):
            continue
        for mark in node.decorator_list:
            if isinstance(mark, ast.Call) and ast.unparse(mark.func) in (REPEATS, CHECK, BENCHMARK):
                controls = tuple(map(ast.literal_eval, mark.args))
                options = {str(each.arg): ast.literal_eval(each.value) for each in mark.keywords}
                yield Case(library, program, node.name, ast.unparse(mark.func), controls, **options)
