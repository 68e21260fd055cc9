"""Following the user's code, and writing each event to disk as it ends."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import linecache
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from time import monotonic_ns
from types import CodeType, FrameType
from typing import Any

from detsdk._contracts import Library
from detsdk._contracts.tracing import Tracing
from detsdk._run_context import process_role
from detsdk._run_context.journal import Journal
from detsdk._run_context.program_code import COMMAND, is_program_file
from detsdk._run_context.run_config import shown_path
from detsdk._tracing import statements
from detsdk._tracing.calls import Call
from detsdk._tracing.digests import Digester
from detsdk._tracing.events import Event
from detsdk._tracing.implicit_inputs import ImplicitInputs
from detsdk._tracing.recording import Recording
from detsdk._tracing.roots import Roots
from detsdk._tracing.statement_run import StatementRun
from detsdk._values.digest import number_of
from detsdk.errors import describe

_INLINE = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_SCRIPTS = os.path.join(sysconfig.get_path("scripts"), "")
_TYPED_IN = ("<ipython", "<python-input", "<stdin", COMMAND)
_MOST_WAITING = 200
_THREAD_START = inspect.unwrap(threading.Thread.start).__code__


class _Thread(threading.local):
    def __init__(self) -> None:
        self.running: StatementRun | None = None
        self.calls: list[Call] = []
        self.unwritten: list[object] = []
        self.is_busy = False
        self.name: str | None = None
        #: The libraries whose operations are being reported.
        self.reporting: set[Tracing] = set()


class Tracer:
    """Traces the statements of one process into `folder`, with paths relative to `home`."""

    def __init__(self, folder: str, home: str, *, sees_operations: bool) -> None:
        self.folder = folder
        self.rank: str | None = None
        self.is_child = False
        self.digester = Digester(home, may_recall=sees_operations)
        self.thread = _Thread()
        self.implicit_inputs, self.recording = ImplicitInputs(self), Recording(self)
        self.roots = Roots(self.digester)
        self._journal, self._sees_operations = Journal(folder, "trace"), sees_operations
        self._sources: dict[str, tuple[str, statements.Source] | None] = {}
        self._serials = itertools.count(1)
        self._undo = ExitStack()
        self._problems: set[str] = set()
        self._is_on = False
        #: What to call with a function's frame as it returns.
        self.on_return: dict[CodeType, Callable[[FrameType], None]] = {}

    def start(self) -> None:
        """Trace this thread, and those that start later."""
        self._is_on, self.thread.name = True, self._thread_name(0)
        self._undo.callback(self._journal.close)
        self._undo.callback(self._write_waiting)
        self.implicit_inputs.start(self._undo)
        self._undo.callback(threading.settrace, vars(threading)["_trace_hook"])
        self._undo.callback(sys.settrace, sys.gettrace())
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def join(self, innermost: FrameType) -> None:
        """Trace the rest of the calls that are under way around this frame."""
        frames: list[FrameType] = [innermost]
        while frames[-1].f_back is not None:
            frames.append(frames[-1].f_back)
        with self.guarded("The generators were not traced"):
            self.implicit_inputs.note_draws(StatementRun(0, None, None))  # as they are by now
        for frame in reversed(frames):
            if (hook := self._on_call(frame)) is not None:
                frame.f_trace = hook(frame, "line", None)

    def stop(self) -> None:
        """Take out every hook, and write what is waiting."""
        self._undo.close()
        self._is_on = False

    def add_library(self, library: Library) -> None:
        """Trace a library that has been imported."""
        with self.guarded(f"{library.module} is traced only line by line"):
            tracing = library.tracing
            self.digester.add_library(library)
            entries = Tracer._on_call, Call.on_event
            tracing.keep_compiler_out(each.__code__ for each in entries)
            for change in tracing.reach_native_threads(self.recording):
                self._undo.callback(change.undo)
            if self.thread.name == self._thread_name(0):
                self.trace_operations(self._undo)

    def add_command(self, code: CodeType, text: str) -> None:
        """Trace the code of `python -c`, which is about to run."""
        linecache.cache[COMMAND] = len(text), None, text.splitlines(keepends=True), COMMAND
        sys.modules["_imp"]._fix_co_filename(code, COMMAND)

    def trace_operations(self, stack: ExitStack) -> None:
        """Have the libraries report this thread's operations until `stack` is closed."""
        for tracing in self.digester.tracings if self._sees_operations else ():
            if tracing not in self.thread.reporting:
                self.thread.reporting.add(tracing)
                stack.callback(self.thread.reporting.discard, tracing)
                with self.guarded(f"{tracing.library.module} is traced only line by line"):
                    stack.enter_context(tracing.operations(self.recording))

    def _after_fork(self) -> None:
        if not self._is_on:
            return
        self.is_child, thread = True, self.thread
        thread.name, thread.running, thread.unwritten = self._thread_name(0), None, []
        salt = number_of(process_role.scope_name() or "")
        for call in thread.calls:
            call.after_fork(salt)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """A context for detsdk's own work, which is not traced."""
        before, self.thread.is_busy = self.thread.is_busy, True
        try:
            yield
        finally:
            self.thread.is_busy = before

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """A context with no trace hook at all, which would double the time of an import."""
        before = sys.gettrace()
        sys.settrace(None)
        try:
            with self.busy():
                yield
        finally:
            sys.settrace(before)

    @contextlib.contextmanager
    def guarded(self, consequence: str) -> Iterator[None]:
        """A busy context whose errors go into the trace, and not to the program."""
        try:
            with self.busy():
                yield
        except Exception as error:  # noqa: BLE001
            self.note_problem(consequence, error)

    def note_problem(self, consequence: str, error: Exception) -> None:
        """Say once in the trace what could not be traced."""
        if consequence not in self._problems:
            self._problems.add(consequence)
            self._store(f"{consequence} (unsupported: {describe(error)}).")

    def _store(self, entry: object, *, may_wait: bool = False) -> None:
        """Write an entry. An operation's waits for its statement, since each write is slow."""
        self.thread.unwritten.append(entry)
        if not may_wait or len(self.thread.unwritten) >= _MOST_WAITING:
            self._write_waiting()

    def _write_waiting(self) -> None:
        waiting, self.thread.unwritten = self.thread.unwritten, []
        try:
            if waiting:
                self._journal.write_fast(waiting)
        except FileNotFoundError:  # in a child that has outlived the tracing
            self._is_on = False

    def is_busy(self) -> bool:
        return self.thread.is_busy or not self._is_on

    def follow_this_thread(self) -> None:
        other = getattr(sys.gettrace(), "__self__", None)
        if self._is_on and (sys.gettrace() is None or isinstance(other, Tracer)):
            sys.settrace(self._on_call)

    def _thread_name(self, serial: int) -> str:
        return f"{self.rank or ''}|{'c' * self.is_child}{os.getpid()}|{serial}"

    def write(
        self, running: StatementRun, operation: str | None = None, *, may_wait: bool = False
    ) -> None:
        """Store the event of a statement or an operation that has ended."""
        thread = self.thread
        thread.name = thread.name or self._thread_name(next(self._serials))
        within = running.within.key if running.within else None
        position = running.key, within, running.previous, thread.name, running.start, monotonic_ns()
        contents = running.place, operation, running.reads, running.writes, running.facts
        self._store(Event(*position, *contents), may_wait=may_wait)

    def _source_of(self, frame: FrameType) -> tuple[str, statements.Source] | None:
        path = frame.f_code.co_filename
        if path == "<dynamic-code>":  # cloudpickle has sent it here, with its module's name
            path = str(frame.f_globals.get("__file__", ""))
        if path not in self._sources:
            is_generated = path.startswith("<") and not path.startswith(_TYPED_IN)
            is_own = is_program_file(path) and not (is_generated or path.startswith(_SCRIPTS))
            source = statements.read(path) if is_own else None
            shown = path if path.startswith("<") else shown_path(path, self.digester.home)
            self._sources[path] = (shown, source) if source else None
        return self._sources[path]

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code = frame.f_code
        if code is _THREAD_START and self.thread.running is not None:
            self.thread.running.facts["threads"] = True
        if not self._is_on:  # in a thread that has outlived the tracing
            sys.settrace(None)
        if self._sources.get(code.co_filename, True) is None or self.is_busy():
            return None
        with self.guarded("Some functions were not traced"):
            if code.co_name not in _INLINE and (found := self._source_of(frame)):
                call = getattr(frame.f_trace, "__self__", None)  # a generator that goes on
                if not isinstance(call, Call) or call.tracer is not self:
                    call = Call(self, *found, self._key_for(frame, found[0]))
                call.enter(frame)
                return call.on_event
        return None

    def _key_for(self, frame: FrameType, path: str) -> int:
        code = frame.f_code
        kind = number_of(f"{os.path.basename(path)} {code.co_name} {code.co_firstlineno}")
        return self.caller(frame).next_key(kind)

    def caller(self, frame: FrameType | None = None) -> StatementRun:
        """The statement that is running in this thread, or else a root."""
        return self.thread.running or self.roots.for_call(self.rank, frame, is_child=self.is_child)

    def cut_off(self) -> None:
        """Write the unfinished statements, since the process is about to be ended."""
        running, self._is_on = self.thread.running, False
        while running is not None:
            self.write(running)
            running = running.within
