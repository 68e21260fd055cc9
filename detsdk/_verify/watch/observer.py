"""Watching one process: its steps, its records, its files and its output."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from detsdk._core import thread_basics
from detsdk._core.errors import describe
from detsdk._core.modules import is_loaded, is_user_file
from detsdk._core.usage import users_frame
from detsdk._libraries import LIBRARIES, watchers
from detsdk._libraries.watchers import python, writers
from detsdk._lock.hooks import ImportWatcher
from detsdk._verify.watch import api, digests, guard, output, roles
from detsdk._verify.watch.journal import Journal
from detsdk._verify.watch.plan import Plan, shown_path

if TYPE_CHECKING:
    from detsdk._verify.tracing.tracer import Tracer

_LONGEST_WAIT = 300  # seconds
_MOST_UUIDS = 10_000
_LIBRARIES = {each.module: each.name for each in LIBRARIES if each.name != "native"}
_HEAVY = ("sklearn", "scipy", "transformers", "torch._dynamo", "sympy", "matplotlib", "datasets")


class _Local(thread_basics.local):
    is_in_hook = False


class Observer:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._journal = plan, Journal(plan.folder, "journal")
        self._guard, self._local = guard.Guard(plan), _Local()
        self._steps = itertools.count(1)
        self._noted: set[tuple[str, str]] = set()
        self.tracer: Tracer | None = None

    def start(self) -> None:
        self._begin(roles.at_start(self.plan.folder))
        api.listener = self._on_record
        sys.addaudithook(self._on_audit)
        output.copy_users_stderr(self.plan.folder)
        modules = {*watchers.MODULES, *writers.WRITERS, *_LIBRARIES, "uuid", "threading"}
        for module in filter(is_loaded, modules):
            self._after_import(module)
        ImportWatcher(self._around_import).watch({*modules, *(_HEAVY if self.plan.traces else ())})
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def start_tracing(self) -> None:
        from detsdk._verify.tracing.tracer import Tracer

        plan = self.plan
        self.tracer = Tracer(plan.folder, plan.home, sees_operations=plan.traces == "operations")
        self.tracer.rank, self.tracer.is_child = self._role.rank, self._is_child
        self.tracer.start()
        output.watch_writes(self.tracer.recording.note_output)

    def _begin(self, role: roles.Role) -> None:
        self._role, self._is_child = role, role.kind in ("worker", "command")
        if role.kind != "main":
            output.separate(self.plan.folder)
        parent = os.getppid()
        facts = {
            "parent": parent,
            "prefix": sys.prefix,
            "has_fixed_hashing": not sys.flags.hash_randomization,
        }
        self._write("start", role=role.kind, rank=role.rank, time=time.time(), **facts)

    def _after_fork(self) -> None:
        self._steps = itertools.count(1)
        self._begin(roles.Role("worker", self._role.rank))

    def _write(self, event: str, **facts: object) -> None:
        before, self._local.is_in_hook = self._local.is_in_hook, True
        try:
            self._journal.write({"event": event, **facts})
        finally:
            self._local.is_in_hook = before

    def _note_once(self, event: str, name: str) -> None:
        if (event, name) not in self._noted:
            self._noted.add((event, name))
            self._write(event, name=name, place=self._place())

    def _place(self) -> str | None:
        frame = users_frame(sys._getframe(1))
        return frame and f"{shown_path(frame.f_code.co_filename, self.plan.home)}:{frame.f_lineno}"

    @contextlib.contextmanager
    def _around_import(self, module: str) -> Iterator[None]:
        is_librarys = not is_user_file(getattr(sys.modules.get(module), "__file__", None) or "")
        with self.tracer.paused() if self.tracer and is_librarys else contextlib.nullcontext():
            yield
        self._after_import(module)

    def _after_import(self, module: str) -> None:
        if module in _LIBRARIES:
            self._write("library", name=_LIBRARIES[module])
        if module == "uuid":
            python.watch_uuids(self._on_uuid)
        if module == "threading":
            python.watch_threads(lambda: self._note_once("threads", ""))
        for writer in writers.WRITERS.get(module, ()):
            with self._guarded(f"Files that {module}.{writer.function} writes are not guarded"):
                writers.watch(module, writer, self._on_change)
        if module in watchers.MODULES:
            with self._guarded(f"The steps of {module} are not compared"):
                watchers.watcher_for(module).watch_steps(self._on_step)
            if self.tracer is not None:
                self.tracer.add_library(module)

    @contextlib.contextmanager
    def _guarded(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001  # a release that the watcher does not know
            self._note_once("problem", f"{consequence} (unsupported: {describe(error)}).")

    def _on_uuid(self, digits: str) -> None:
        if len(self._noted) < _MOST_UUIDS:
            self._note_once("uuid", digits)

    def _strand(self) -> str | None:
        """None where the order of results is the program's own."""
        is_ordered = thread_basics.is_main_thread() and not self._is_child
        return None if is_ordered else roles.scope_name() or ""

    def _untraced(self) -> contextlib.AbstractContextManager[object]:
        return self.tracer.busy() if self.tracer else contextlib.nullcontext()

    def _on_step(self, weights: Sequence[Any]) -> None:
        number = next(self._steps)
        with self._untraced(), self._guarded("Some weights are not compared"):
            self._write("step", digest=digests.of_weights(weights), strand=self._strand())
        if self.tracer is not None:
            self.tracer.recording.note_result("step", weights, number=number)
        if self.plan.steps is not None and number >= self.plan.steps:
            self._stop("done")

    def _on_record(self, name: str, value: object) -> None:
        with self._untraced():
            if parts := list(digests.of_value(value)):
                self._write("record", name=name, parts=parts, strand=self._strand())
        if self.tracer is not None:
            self.tracer.recording.note_result("record", [value], name=name)

    def _on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or self._local.is_in_hook:
            return
        self._local.is_in_hook = True
        try:
            if event.startswith("tempfile."):
                self._write("temporary", name=os.path.basename(os.fsdecode(args[0])))
                return
            changes = list(guard.changes_in(event, args))
            for action, path in changes:
                self._on_change(action, path)
            if event == "open" and not changes and isinstance(args[0], (str, os.PathLike)):
                self._on_read(os.path.abspath(os.fsdecode(args[0])))
        except (ValueError, OSError):
            return  # a bad path or no working directory, which the program's own call reports
        finally:
            self._local.is_in_hook = False

    def _is_watched(self, path: str) -> bool:
        return not (path.startswith(self.plan.common) or guard.is_scratch(path, self.plan.home))

    def _on_change(self, action: str, path: str) -> None:
        if not self._is_watched(path := os.path.abspath(path)):
            return
        with self._untraced():
            victim = None if self.plan.allows_overwrite else self._guard.victim_of(action, path)
        if victim is not None:
            self._stop("refused", action=action, name=shown_path(victim, self.plan.home))
        if action == "move" and self.tracer is not None:
            self.tracer.surroundings.note_file(path, is_written=False)
        if action in ("overwrite", "append to"):
            if ("wrote", path) not in self._noted:
                self._noted.add(("wrote", path))
                is_added = action == "append to" and os.path.isfile(path)
                self._write("wrote", name=path, size=os.path.getsize(path) if is_added else None)
            if self.tracer is not None:
                self.tracer.surroundings.note_file(path, is_written=True)

    def _on_read(self, path: str) -> None:
        if path.endswith((".py", ".pyc")) or not self._is_watched(path):
            return
        if ("wrote", path) not in self._noted and os.stat(path).st_mtime_ns > self.plan.start_ns:
            self._note_once("read", path)

    def _stop(self, event: str, **facts: object) -> NoReturn:
        """Wait to be interrupted. An exception could be caught, or strand the other ranks."""
        place = self._place()
        if self.tracer is not None:
            self.tracer.cut_off()
        output.silence()
        self._write(event, place=place, **facts)
        deadline = time.monotonic() + _LONGEST_WAIT
        while time.monotonic() < deadline and os.path.isdir(self.plan.folder):
            time.sleep(0.05)
        os._exit(1)


_EVENTS = guard.EVENTS | {"tempfile.mkstemp", "tempfile.mkdtemp"}
