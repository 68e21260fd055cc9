"""Following the user's code, and writing each event to disk as it ends."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
import sys
import sysconfig
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from time import monotonic_ns
from types import FrameType
from typing import Any

from xxhash import xxh3_64_intdigest

from detsdk._core.errors import describe
from detsdk._core.modules import is_user_file
from detsdk._core.watching import Watcher
from detsdk._libraries.watchers import watcher_for
from detsdk._verify.tracing import events, statements
from detsdk._verify.tracing.calls import Call
from detsdk._verify.tracing.events import Event, Values
from detsdk._verify.tracing.fingerprints import Fingerprints
from detsdk._verify.tracing.running import Running
from detsdk._verify.tracing.surroundings import Surroundings
from detsdk._verify.watch import roles
from detsdk._verify.watch.guard import is_scratch
from detsdk._verify.watch.journal import Journal
from detsdk._verify.watch.plan import shown_path

_INLINE = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_SCRIPTS = os.path.join(sysconfig.get_path("scripts"), "")
_TYPED_IN = ("<ipython", "<python-input", "<stdin")
_MOST_TEXT = 1 << 16
_IS_SWITCHING_CHEAP = sys.version_info < (3, 12)
_THREAD_START = inspect.unwrap(threading.Thread.start).__code__


def number_of(text: str) -> int:
    return xxh3_64_intdigest(os.fsencode(text)) >> 1


class _Thread(threading.local):
    def __init__(self) -> None:
        self.running: Running | None = None
        self.calls: list[Call] = []
        self.is_busy = False
        self.name: str | None = None
        #: The libraries whose operations are being reported.
        self.watched: set[Watcher] = set()
        self.root: tuple[str, Running] | None = None


class Tracer:
    def __init__(self, folder: str, home: str, *, sees_operations: bool) -> None:
        self.folder = folder
        self.rank: str | None = None
        self.is_child = False
        #: Two calls in one process get other keys from the lock, so its names cannot pair them.
        self.uses_locks_names = True
        self.layers: Mapping[int, str] = {}
        self.prints = Fingerprints(home)
        self.prints.may_recall = sees_operations
        self.thread = _Thread()
        self.surroundings = Surroundings(self)
        self._journal, self._sees_operations = Journal(folder, "trace"), sees_operations
        self._sources: dict[str, tuple[str, statements.Source] | None] = {}
        self._roots: dict[str, Running] = {}
        self._serials = itertools.count(1)
        self._undo = ExitStack()
        self._problems: set[str] = set()
        self._is_on = False

    def start(self) -> None:
        self._is_on, self.thread.name = True, self._thread_name(0)
        self._undo.callback(self._journal.close)
        self._undo.enter_context(self.surroundings.watched())
        self._undo.callback(threading.settrace, vars(threading)["_trace_hook"])
        self._undo.callback(sys.settrace, sys.gettrace())
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def stop(self) -> None:
        self._undo.close()
        self._is_on = False

    def add_library(self, module: str) -> None:
        with self.guarded(f"{module} is traced only line by line"):
            watcher = watcher_for(module)
            self.prints.add_watcher(watcher)
            entries = Tracer._on_call, Call.on_event
            watcher.keep_compiler_out(each.__code__ for each in entries)
            for change in watcher.reach_native_threads(self):
                self._undo.callback(change.undo)
            if self.thread.name == self._thread_name(0):
                self.watch_operations(self._undo)

    def watch_operations(self, stack: ExitStack) -> None:
        for watcher in self.prints.watchers if self._sees_operations else ():
            if watcher not in self.thread.watched:
                self.thread.watched.add(watcher)
                stack.callback(self.thread.watched.discard, watcher)
                with self.guarded(f"{type(watcher).__name__} is traced only line by line"):
                    stack.enter_context(watcher.operations(self))

    def _after_fork(self) -> None:
        if not self._is_on:
            return
        self.is_child, thread = True, self.thread
        thread.name, thread.running, thread.root = self._thread_name(0), None, None
        salt = number_of(roles.scope_name() or "")
        for call in thread.calls:  # after a bare os.fork() these go on
            call.key, call.running, call.caller, call.previous = (
                hash((call.key, salt)),
                None,
                None,
                None,
            )
            call.turns.clear()

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        before, self.thread.is_busy = self.thread.is_busy, True
        try:
            yield
        finally:
            self.thread.is_busy = before

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """A library's import runs none of the user's code, and would take twice as long."""
        before = sys.gettrace()
        sys.settrace(None)
        try:
            with self.busy():
                yield
        finally:
            sys.settrace(before)

    @contextlib.contextmanager
    def guarded(self, consequence: str) -> Iterator[None]:
        """A fault of the tracer's must not become the program's."""
        try:
            with self.busy():
                yield
        except Exception as error:  # noqa: BLE001
            self.note_problem(consequence, error)

    def note_problem(self, consequence: str, error: Exception) -> None:
        if consequence not in self._problems:
            self._problems.add(consequence)
            self._store(f"{consequence} (unsupported: {describe(error)}).")

    def _store(self, entry: object) -> None:
        try:
            self._journal.write_fast(entry)
        except FileNotFoundError:  # in a child that has outlived the tracing
            self._is_on = False

    def is_busy(self) -> bool:
        return self.thread.is_busy or not self._is_on

    def place(self) -> str | None:
        return self.thread.running.place if self.thread.running else None

    def follow_this_thread(self) -> None:
        other = getattr(sys.gettrace(), "__self__", None)
        if self._is_on and (sys.gettrace() is None or isinstance(other, Tracer)):
            sys.settrace(self._on_call)

    def _thread_name(self, serial: int) -> str:
        return f"{self.rank or ''}|{'c' * self.is_child}{os.getpid()}|{serial}"

    def write(self, running: Running, operation: str | None = None) -> None:
        thread = self.thread
        thread.name = thread.name or self._thread_name(next(self._serials))
        within = running.within.key if running.within else None
        self._store(
            Event(
                running.key,
                within,
                running.previous,
                thread.name,
                running.start,
                monotonic_ns(),
                running.place,
                operation,
                running.reads,
                running.writes,
                running.facts,
            )
        )

    def _source_of(self, frame: FrameType) -> tuple[str, statements.Source] | None:
        path = frame.f_code.co_filename
        if path == "<dynamic-code>":  # cloudpickle has sent it here, with its module's name
            path = str(frame.f_globals.get("__file__", ""))
        if path not in self._sources:
            self._sources[path] = None
            is_generated = path.startswith("<") and not path.startswith(_TYPED_IN)
            is_own = is_user_file(path) and not (path.startswith(_SCRIPTS) or is_generated)
            if (
                is_own
                and not is_scratch(path, self.prints.home)
                and (source := statements.read(path))
            ):
                shown = path if path.startswith("<") else shown_path(path, self.prints.home)
                self._sources[path] = shown, source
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
        return (self.thread.running or self._root(frame)).next_key(kind)

    def _root(self, frame: FrameType | None = None) -> Running:
        """Stands in for a caller where there is none: in a thread, a task or a new process."""
        name = roles.scope_name() if self.uses_locks_names else None
        if name is not None:
            if self.thread.root is None or self.thread.root[0] != name:
                root = Running(number_of(f"{self.rank} {name}"), None, None)
                # A native library's threads share a name, and take turns.
                self.thread.root = (
                    name,
                    self._roots.setdefault(name, root) if " thread " in name else root,
                )
            return self.thread.root[1]
        name = f"{self.rank} {self.is_child} {self._arguments(frame) if frame else ''}"
        return self._roots.setdefault(name, Running(number_of(name), None, None))

    def _arguments(self, frame: FrameType) -> list[str | None]:
        """Without the lock, only its arguments tell one task from another."""
        entries: Values = {}
        for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
            self.prints.describe(name, frame.f_locals.get(name), entries)
        whole = [each for name, each in entries.items() if events.ITEM not in name]
        return [each.digest for each in [each for each in whole if not each.identity] or whole]

    def begin_operation(self, name: str, inputs: Sequence[Any], **facts: Any) -> Any:
        thread, hook = self.thread, self._step_aside()
        try:
            within = thread.running
            operation = Running(
                (within or self._root()).next_key(number_of(name)), within, self.place()
            )
            find_layer = facts.pop("layer", None)
            if self.layers and find_layer:
                facts["layer"] = self.layers.get(id(find_layer()))
            operation.facts = {k: v for k, v in facts.items() if v or v == ""}
            if within is not None and facts.get("joins"):
                within.facts["joins"] = name
            for number, value in enumerate(inputs):
                self.prints.describe(str(number), value, operation.reads)
            return operation, name
        finally:
            self._step_back(hook)

    def end_operation(self, operation: Any, outputs: Sequence[Any]) -> None:
        running, name = operation
        hook = self._step_aside()
        try:
            taken = {each.identity for each in running.reads.values()}
            for number, value in enumerate(outputs):
                self.prints.describe(key := str(number), value, running.writes, keeps=True)
                if key in running.writes and running.writes[key].identity in taken:
                    running.writes[key] = running.writes[key].flagged(events.CHANGED)
            self.write(running, name)
        finally:
            self._step_back(hook)

    def _step_aside(self) -> Any:
        """As `paused`, but quick. From Python 3.12, switching the hook costs more than it saves."""
        self.thread.is_busy, hook = True, sys.gettrace() if _IS_SWITCHING_CHEAP else None
        if hook is not None:
            sys.settrace(None)
        return hook

    def _step_back(self, hook: Any) -> None:
        if hook is not None:
            sys.settrace(hook)
        self.thread.is_busy = False

    def note_result(self, kind: str, values: Sequence[Any], **facts: Any) -> None:
        """A step's weights, or a recorded value."""
        with self.guarded("Some results were not traced"):
            within = self.thread.running
            key = (within or self._root()).next_key(number_of(kind))
            result = Running(key, within, self.place())
            result.facts = {"result": kind, **facts}
            for number, value in enumerate(values):
                self.prints.describe(str(number), value, result.reads)
            self.write(result, kind)

    def note_output(self, stream: str, text: str, is_users: bool) -> None:
        if (running := self.thread.running) is not None and (is_users or stream == "stdout"):
            said = running.facts.setdefault("said", {})
            if len(said.get(stream, "")) < _MOST_TEXT:
                said[stream] = said.get(stream, "") + text
            if is_users:
                running.facts["speaks"] = True

    def note_file(self, path: str, *, is_written: bool) -> None:
        self.surroundings.note_file(path, is_written=is_written)

    def cut_off(self) -> None:
        """The process is about to be ended, in the middle of these statements."""
        running, self._is_on = self.thread.running, False
        while running is not None:
            self.write(running)
            running = running.within
