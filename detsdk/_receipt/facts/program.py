"""The facts of a program that is under way: its environment, its arguments and its code."""

from __future__ import annotations

import ast
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from detsdk._config.settings import OPTION_VARIABLES, OPTIONS
from detsdk._environment import current, diff, formats, packages
from detsdk._libraries import loaded_libraries
from detsdk._python.modules import is_loaded
from detsdk._random import lock_state
from detsdk._receipt.facts import GIT, LAUNCH, NOTEBOOK, TOP_LEVEL, code_digests, secrecy
from detsdk._receipt.facts.code_digests import digest_of
from detsdk._receipt.facts.reads import shown_path
from detsdk._run_context.program_code import is_program_file
from detsdk._system import SEEDED_VARIABLE, WATCH_VARIABLE, ranks
from detsdk._system.subprocesses import Job, ProcessResult, run

Fact = tuple[str, str, object]

#: How many files get a fact, how many of their parts are named, and how many bytes are parsed.
MOST_SOURCES, MOST_PARTS, MOST_PARSED = 64, 256, 1 << 20
MOST_CELLS, MOST_ARGUMENTS, MOST_VARIABLES = 100, 400, 32
_MOST_ENVIRONMENTS, _GIT_LIMIT_S = 8, 5
_RANK = re.compile(r"--local[-_]rank=\d+")
#: These differ from job to job, or from rank to rank, and change no result.
_OF_THE_JOB = re.compile(
    r"(.*_)?(RANK|PORT|ADDR|HOST(NAME)?|HOME|USER|PATH|PWD|TMPDIR|VISIBLE_DEVICES)"
    r"|(_?DETSDK|SLURM|TORCHELASTIC|OMPI|PMIX?|CI|GITHUB)_.*|TF_CONFIG"
)


class Program:
    """Each method yields what may be new since it was last called."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._environments: list[object] = []
        installed = packages.find(diff.COMPUTING, map(Path, sys.path))
        self._modules = {name: packages.modules_of(at) for name, at in installed.items()}
        self._seen: set[str] = set()
        self._variables: set[str] = set()
        self._rest: list[str] = []
        self._sources_left, self._parts_left = MOST_SOURCES, MOST_PARTS
        self._bytes_left, self._has_asked_git = MOST_PARSED, False
        self._cells: dict[str, dict[str, str]] = {}

    def environment(self) -> Iterator[Fact]:
        """One fact for each section of the `Environment`, so that a change repeats only that."""
        lock = _lock_options()
        # A package that is installed and not imported can explain nothing.
        idle = {k for k, own in self._modules.items() if own and not any(map(is_loaded, own))}
        # A build can gain a fact later, such as the kernels that have been compiled for it.
        state = (lock, idle, loaded_libraries(), list(current.loaded_builds()))
        if self._environments[-1:] == [state] or len(self._environments) >= _MOST_ENVIRONMENTS:
            return
        self._environments.append(state)
        found = current.in_full(lock)
        variables = {
            name: secrecy.without_secrets(value)
            for name, value in (found.variables or {}).items()
            if name not in OPTION_VARIABLES.values() and not _OF_THE_JOB.fullmatch(name)
        }
        used = {name: version for name, version in found.packages.items() if name not in idle}
        sections = formats.for_reference(replace(found, packages=used, variables=variables))
        for name, value in {**sections, "lock": lock, "ranks": ranks.world_size()}.items():
            yield "environment", name, value

    def arguments(self) -> Iterator[Fact]:
        """The command line as the program has it. A notebook's is that of its kernel."""
        if _cells() is None:
            words = [each for each in sys.argv[1:MOST_ARGUMENTS] if not _RANK.fullmatch(str(each))]
            arguments = secrecy.arguments_without_secrets(words)
            script = [shown_path(each, self._home) for each in sys.argv[:1]]
            yield "arguments", "command", [*script, *arguments]

    def launch(self) -> Iterator[Fact]:
        """What `verify --reference` needs to start the program as this run was started."""
        given = {name: os.environ.get(each) for name, each in OPTION_VARIABLES.items()}
        has_receipt = given.pop("receipt") or WATCH_VARIABLE in os.environ
        yield LAUNCH, "options", {name: text for name, text in given.items() if text}
        yield LAUNCH, "from the start", bool(has_receipt) and SEEDED_VARIABLE in os.environ
        if spec := getattr(sys.modules.get("__main__"), "__spec__", None):
            yield LAUNCH, "module", spec.name.removesuffix(".__main__")
        if "TORCHELASTIC_RUN_ID" in os.environ:
            yield LAUNCH, "torchrun", ranks.local_size()

    def commit(self) -> Iterator[Fact]:
        """The commit of the repository that holds the script, or else the working directory."""
        if not self._has_asked_git:
            self._has_asked_git = True
            yield from _commit(self._folder())

    def _folder(self) -> str:
        script = _script()
        return os.path.dirname(os.path.abspath(script)) if script else self._home

    def code(self, opened: Iterable[str]) -> Iterator[Fact]:
        """The program's files, and the variables that those read."""
        paths = {*opened, *own_modules()} - self._seen
        self._seen |= paths
        main, folder = _script(), self._folder()
        yield from self._command()
        # The limits are spent on the script first, and then on what is nearest to it.
        for path in sorted(paths, key=lambda e: (e != main, not e.startswith(folder), e)):
            yield from self._source(path)
        if self._rest:
            value = {"digest": digest_of(self._rest), "files": len(self._rest)}
            yield "code", "the other files", value
        yield from self._notebook()
        for name in sorted(self._variables)[:MOST_VARIABLES]:
            if not (secrecy.is_secret_name(name) or _OF_THE_JOB.fullmatch(name)):
                yield "arguments", f"${name}", _shown_variable(os.environ.get(name))

    def _command(self) -> Iterator[Fact]:
        words = getattr(sys, "orig_argv", [])
        is_new = "-c" not in self._seen and not ranks.is_worker()
        if is_new and sys.argv[:1] == ["-c"] and len(words) > len(sys.argv):
            self._seen.add("-c")
            yield "code", "-c", self._value(words[-len(sys.argv)].encode(errors="replace"))

    def _source(self, path: str) -> Iterator[Fact]:
        if secrecy.holds_credentials(path) or not os.path.isfile(path):
            return
        value = self._value(Path(path).read_bytes())
        self._sources_left -= 1
        if self._sources_left < 0:
            self._rest.append(str(value["digest"]))
        else:
            yield "code", shown_path(os.path.abspath(path), self._home), value

    def _value(self, source: bytes) -> dict[str, object]:
        tree = code_digests.parsed(source) if len(source) <= self._bytes_left else None
        if tree is None:
            return {"digest": digest_of(source), "is_of_text": True}
        self._bytes_left -= len(source)
        parts = self._parts_of(tree)
        value: dict[str, object] = {"digest": digest_of(sorted(parts.items()))}
        if len(parts) <= self._parts_left:
            self._parts_left -= len(parts)
            value["parts"] = parts
        return value

    def _parts_of(self, tree: ast.Module) -> dict[str, str]:
        self._variables.update(code_digests.variables_in(tree))
        return code_digests.parts_of(tree.body)

    def _notebook(self) -> Iterator[Fact]:
        """A name's latest definition counts. What else a cell does is named by its number."""
        if (cells := _cells()) is None:
            return
        parts: dict[str, str] = {}
        for number, cell in list(enumerate(cells))[-MOST_CELLS:]:
            if cell not in self._cells:
                tree = code_digests.parsed(cell)
                self._cells[cell] = self._parts_of(tree) if tree else {}
            for name, digest in self._cells[cell].items():
                if name not in (TOP_LEVEL, "<imports>"):
                    parts[name] = digest
                elif name == TOP_LEVEL and digest not in parts.values():
                    parts[f"cell {number}"] = digest
        parts = dict(list(parts.items())[-MOST_PARTS:])
        yield "code", NOTEBOOK, {"digest": digest_of(sorted(parts.values())), "parts": parts}


def _lock_options() -> dict[str, object] | None:
    if (settings := lock_state.settings) is None:
        return None
    values = {name: getattr(settings, name) for name in OPTIONS if name != "receipt"}
    values = {k: " ".join(sorted(v)) if isinstance(v, frozenset) else v for k, v in values.items()}
    return {**values, "seed": settings.seed_in_use, "threads": settings.threads_in_use}


def _cells() -> list[str] | None:
    """The cells that have run in a notebook, as Python."""
    cells = getattr(sys.modules.get("__main__"), "_ih", None)
    return cells if type(cells) is list else None


def _script() -> str | None:
    path = getattr(sys.modules.get("__main__"), "__file__", None)
    return path if isinstance(path, str) and is_program_file(path) else None


def own_modules() -> Iterator[str]:
    """The files of the program's own modules that have been imported."""
    for name, module in list(sys.modules.items()):
        # Asking a lazy module would load it.
        path = module.__dict__.get("__file__") if type(module) is ModuleType else None
        is_source = isinstance(path, str) and (path.endswith(".py") or name == "__main__")
        if is_source and (is_program_file(str(path)) or _is_locking(name)):
            yield str(path)


def _is_locking(module: str) -> bool:
    """Whether it belongs to an installed package that has called lock()."""
    return module.partition(".")[0] in lock_state.programs - {"__main__", "detsdk"}


def _shown_variable(value: str | None) -> str | None:
    """A number or a switch as it is. Of any other, a digest too short to find a secret by."""
    if not value or secrecy.is_number(value) or value.lower() in ("true", "false"):
        return value
    return f"digest {digest_of(secrecy.without_secrets(value))[:3]}"


def _commit(folder: str) -> Iterator[Fact]:
    is_tracked = any(each.joinpath(".git").exists() for each in Path(folder, "_").parents)
    if not (is_tracked and (git := shutil.which("git"))):
        return

    def ask(*words: str) -> ProcessResult:
        # Without the optional locks, a commit that the user makes meanwhile cannot fail.
        options = ["-C", folder, "--no-optional-locks", "-c", "core.fsmonitor=false"]
        return run(Job([git, *options, *words], _GIT_LIMIT_S, is_confined=False))

    if not (head := ask("rev-parse", "--verify", "HEAD")).failure:
        status = ask("status", "--porcelain", "--untracked-files=no")
        is_dirty = None if status.failure else bool(status.stdout)
        yield "code", GIT, {"commit": head.stdout.strip(), "dirty": is_dirty}
