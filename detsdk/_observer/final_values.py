"""Reporting the variables that a script and its entry points end with."""

from __future__ import annotations

import ast
import atexit
import linecache
import os
import random
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from detsdk._contracts import Library
from detsdk._observer import entry_points, events, variables
from detsdk._random import lock_state
from detsdk._run_context.program_code import COMMAND, is_program_file
from detsdk._values.reader import Reader

if TYPE_CHECKING:
    from detsdk._observer.observer import Observer

#: An entry point that is called again and again is a step, and its later calls are left out.
_MOST_RETURNS = 20
_BY_CHANCE = "it is set in a loop that takes results in the order in which they finish"


class FinalValues:
    """Lists the variables of the script as it exits, and of its entry points as they return."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._reader = observer, Reader()
        self._command: str | None = None
        #: Each entry point's file and name, or None for the script, and what it leaves by chance.
        self._by_chance: dict[tuple[str, str] | None, frozenset[str]] = {}
        self._filled_by_chance: frozenset[str] = frozenset()
        self._returns: dict[str, int] = {}
        self._is_over = observer.config.has_receipt  # then only steps and records count
        #: The entry points that a module may define, since the script calls them and does not.
        self._wanted = {"main"}

    def add_library(self, library: Library) -> None:
        """Learn to read a library's arrays and generators."""
        self._reader.add_library(library)
        # Exit handlers run latest first, and the library's own may free its arrays.
        self.watch_exit()

    def watch_exit(self) -> None:
        """Be the first exit handler to run."""
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)
        entry_points.set_hook(lambda: self._on_return(sys._getframe(1)))

    def before_command(self, text: str) -> None:
        """Python is about to run the text that follows -c."""
        if self._observer.role.kind in ("main", "rank"):
            self._command = text

    def before_module(self, code: CodeType) -> None:
        """Python is about to run this code at a module's top level."""
        path, command, self._command = code.co_filename, self._command, None
        if command is not None:
            self._prepare(code, command, is_main=True, is_command=True)
        elif not path.startswith("<") and is_program_file(path):
            main = getattr(sys.modules.get("__main__"), "__file__", None)
            is_main = any(
                each and os.path.abspath(each) == os.path.abspath(path)
                for each in (main, *sys.argv[:1])
            )
            if is_main or not self._wanted.isdisjoint(entry_points.names_in(code)):
                self._prepare(code, "".join(linecache.getlines(path)), is_main=is_main)

    def _prepare(
        self, code: CodeType, text: str, *, is_main: bool, is_command: bool = False
    ) -> None:
        tracer, tree = self._observer.tracer, ast.parse(text)
        if is_command and tracer is not None:
            tracer.add_command(code, text)
            self._observer.write(events.SourceText(COMMAND, text))
        if self._is_over:
            return
        if is_main:
            self._by_chance[None] = entry_points.left_by_chance(tree.body)
            self._observer.write(events.Script(is_running=True))
            self._wanted |= entry_points.called_once(tree)
        self._filled_by_chance |= entry_points.filled_by_chance(tree)
        functions = entry_points.find(tree, self._wanted, is_main=is_main)
        for each in functions:
            self._by_chance[code.co_filename, each.name] = entry_points.left_by_chance(each.body)
        if tracer is not None:
            codes = entry_points.codes_of(code, functions)
            tracer.on_return.update(dict.fromkeys(codes, self._on_return))
        elif functions:
            entry_points.add_hook(code, tree, functions)

    def _on_return(self, frame: FrameType) -> None:
        name, error = frame.f_code.co_name, sys.exc_info()[1]
        if self._is_over or not isinstance(error, (type(None), SystemExit, Exception)):
            return
        count = self._returns[name] = self._returns.get(name, 0) + 1
        if count > _MOST_RETURNS:
            reason = f"only its first {_MOST_RETURNS} calls count"
            self._observer.write_once(events.Gap(f"{name}()", reason))
            return
        by_chance = self._by_chance.get((frame.f_code.co_filename, name), frozenset())
        self._report(name, frame.f_locals, by_chance)

    def _at_exit(self) -> None:
        if self._is_over or None not in self._by_chance or self._observer.role.kind == "worker":
            return
        self._is_over = True
        values = {**vars(sys.modules["__main__"]), **dict(self._seeded_generators())}
        self._report("", values, self._by_chance[None])
        self._observer.write(events.Script(is_running=False))

    def on_logged(self, name: str, value: object) -> None:
        """Report what a tracker is given, as one more value of a variable."""
        if not self._is_over:
            self._report("", {name: value})

    def cut_short(self) -> None:
        """Report only the models, since in mid-run loaders and threads have worked ahead."""
        self._is_over = True
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            code = frame.f_code
            if is_program_file(code.co_filename):
                function = "" if code.co_name == "<module>" else code.co_name
                self._report(function, frame.f_locals, weights_only=True)
            frame = frame.f_back

    def _seeded_generators(self) -> Iterator[tuple[str, Any]]:
        """The global generators that the lock has seeded. Others differ whether used or not."""
        found = {"python": ("random", vars(random)["_inst"])}
        for tracing in self._reader.tracings:
            for label, generator in tracing.global_generators().items():
                found[type(generator).__module__.partition(".")[0]] = label, generator
        for name in found.keys() & lock_state.generators.keys():
            yield f"the global generator of {found[name][0]}", found[name][1]

    def _report(
        self,
        function: str,
        values: Mapping[str, Any],
        by_chance: frozenset[str] = frozenset(),
        *,
        weights_only: bool = False,
    ) -> None:
        observer, reported = self._observer, {}
        kept = {name: each for name, each in dict(values).items() if variables.is_data(name, each)}
        with observer.guarded("Some variables are not compared"), observer.untraced():
            for name, value in sorted(kept.items()):
                is_unordered = observer.has_workers and name in self._filled_by_chance
                variable = events.Variable(function, name, observer.scope_name(), is_unordered)
                if name in by_chance and observer.has_workers:
                    observer.write_once(events.Gap(variable.title, _BY_CHANCE))
                    continue
                has_order = observer.config.compares_key_order
                policy = variables.Policy(is_unordered, has_order, weights_only)
                lines, gap = variables.listed(variable.title, value, self._reader, policy)
                if lines:
                    observer.write(variable._replace(values=lines))
                    reported[variable.title] = value
                if gap is not None:
                    observer.write_once(events.Gap(variable.title, gap))
        if observer.tracer is not None:
            for title, value in reported.items():
                observer.tracer.recording.note_result("variable", [value], name=title)
