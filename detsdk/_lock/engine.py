"""The process's lock: the active layer, and what happens as libraries are imported and used."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from detsdk._config.settings import AUDIT, SEEDS
from detsdk._contracts import Library
from detsdk._contracts.controls import ControlStatus, IrreversibleError
from detsdk._libraries import all_libraries, by_name, loaded_libraries
from detsdk._libraries.python import children as _forks  # noqa: F401  # its handler must be first
from detsdk._lock import children, wording
from detsdk._lock.frame import BoundControl, LockFrame, is_importing, is_ready
from detsdk._lock.import_guard import StreamKeeper
from detsdk._python import frames, thread_basics
from detsdk._python.import_hook import ImportHook
from detsdk._random import lock_state, scopes
from detsdk._random.event_log import EVENT_LOG
from detsdk.errors import Message, UsageError

if TYPE_CHECKING:
    from detsdk._audit.finding import Finding
    from detsdk._lock.requests import Request


class Engine:
    def __init__(self) -> None:
        self.mutex = thread_basics.RLock()
        self.top: LockFrame | None = None
        #: The open blocks that run beside other threads or tasks.
        self.requests: list[Request] = []
        #: What the last `with` block could not take back.
        self.leftovers: tuple[str, ...] = ()
        #: Libraries that another has pulled in and nothing has used. They get no complaints.
        self.dormant: set[Library] = set()
        self._used: set[Library] = set()
        self._findings: dict[Library, list[Finding]] = {}
        self._loaded_at_entry: dict[LockFrame, set[Library]] = {}
        self._watcher = ImportHook(self._around_import)
        self._streams = StreamKeeper()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def push(self, layer: LockFrame) -> None:
        """Make `layer` the active one. If that raises, the process is as it was."""
        if self.top is None:
            EVENT_LOG.open()
            EVENT_LOG.forget()
        self.top = layer
        if layer.is_for_requests:
            self._loaded_at_entry[layer] = set(_loaded(layer))
        try:
            layer.begin()
            self._catch_up(layer)
        except BaseException:
            list(layer.undo())
            self._loaded_at_entry.pop(layer, None)
            self._activate(layer.outer)
            raise
        self.leftovers = ()
        if layer.outer is not None:
            layer.outer.absorb_outer()

    def process_layer(self) -> LockFrame | None:
        """The lock of the code that runs in no request's block."""
        return next((e for e in _layers(self.top) if not (e.is_for_requests or e.is_ended)), None)

    def enter(self, layer: LockFrame | None) -> None:
        with self.mutex:
            if layer is None or layer is not self.top or layer.is_entered:
                raise UsageError("Write `with detsdk.lock(...):`; only a new lock can be entered.")
            layer.is_entered = True
            self._loaded_at_entry[layer] = set(_loaded(layer))

    def leave(self, layer: LockFrame, *, check_drift: bool) -> None:
        with self.mutex:
            if layer not in self._loaded_at_entry or self.top is None:
                return  # an enclosing block, in another thread, has already ended it
            drift = self.problems(self.top.active_slots()) if check_drift else []
            strict = self.top.settings.strict
            above = list(itertools.takewhile(lambda e: e is not layer.outer, _layers(self.top)))
            if self.requests and any(each.is_for_requests for each in above):
                self._end_under_requests(above)
            else:
                lock_state.warn_once(*self._unwind(self.top, layer))
                self.drop_ended_layers()
            self.complain_after_block(drift, strict=strict)

    def complain_after_block(self, problems: list[Message], *, strict: bool) -> None:
        """What drifted in a block has been put back, so only the ledger can still tell of it."""
        if problems:
            EVENT_LOG.send_if_verified(problems=problems)
        lock_state.warn_or_raise(*problems, strict=strict)

    def drop_ended_layers(self, quiet: Container[str] = ()) -> None:
        while (layer := self.top) is not None and layer.is_ended:
            lock_state.warn_once(*self._unwind(layer, layer, quiet))
        for buried in _layers(self.top) if not self.requests else ():
            if buried.is_for_requests:  # under a later lock of the process's, which keeps the rest
                list(buried.undo([name for name in buried.slots if name.endswith(".blocks")]))
                buried.is_for_requests = False
                del self._loaded_at_entry[buried]

    def _end_under_requests(self, layers: list[LockFrame]) -> None:
        """The process gets its streams back now, and its flags once the requests have ended."""
        for layer in layers:
            if not layer.is_for_requests:
                seeds = [name for name, slot in layer.slots.items() if slot.spec.sets_seed]
                list(layer.undo([*seeds, "python.streams"]))
                layer.is_ended = True

    def read(self, slot: BoundControl) -> ControlStatus:
        reading = slot.read()
        is_overlaid = self.requests and slot.spec.sets_seed and reading.state == "drifted"
        return ControlStatus("applied", "", "a block has set its own") if is_overlaid else reading

    def problems(self, slots: Iterable[BoundControl]) -> list[Message]:
        awake = [slot for slot in slots if slot.library not in self.dormant]
        readings = [(slot.spec.name, self.read(slot)) for slot in awake]
        return [wording.of_reading(name, each) for name, each in readings if each.is_problem]

    def findings(self, layer: LockFrame, libraries: Iterable[Library]) -> list[Finding]:
        found = []
        for library in libraries:
            is_audited = library.packages and not layer.settings.skips(library.name, AUDIT)
            if is_audited and library not in self.dormant:
                if library not in self._findings:
                    from detsdk._audit import error_findings

                    self._findings[library] = error_findings(library)
                found += self._findings[library]
        return found

    def portability_gaps(self, layer: LockFrame) -> dict[str, str]:
        """What has computed, here or in a child, that portable mode does not cover, and why."""
        if not layer.settings.portable:
            return {}
        gaps = {
            name: by_name()[name].not_portable if name in by_name() else "a child has used it"
            for name in EVENT_LOG.values("not_portable")
        }
        for library in loaded_libraries():
            if not is_importing(library.module):
                gaps.update(library.controls.portability_gaps())
        return gaps

    def _after_fork(self) -> None:
        self.mutex = thread_basics.RLock()  # another thread may have held it
        layer = None if scopes.root() else self.top
        while layer is not None:
            layer.withhold_pending_seeds()
            layer = layer.outer

    def _activate(self, layer: LockFrame | None) -> None:
        self.top = layer
        lock_state.publish(layer.settings if layer else None)
        locked = {slot.module for slot in layer.active_slots()} if layer else set()
        if layer is not None and layer.is_for_requests:
            locked |= {slot.module for slot in layer.slots.values() if slot.spec.sets_seed}
        audited = {library.module for library in layer.audited_only()} if layer else set()
        self._watcher.watch(locked | audited)

    def _catch_up(self, layer: LockFrame) -> None:
        """Apply whatever can be applied now."""
        self._activate(layer)
        libraries = _loaded(layer)
        for library in libraries:
            self._sleep_until_used(layer, library, is_pulled_in=library in self.dormant)
        self._audit(layer, libraries)

        def is_due(slot: BoundControl) -> bool:
            return slot.library.is_installed if slot.spec.is_early else is_ready(slot.module)

        # Seeds come last: some cannot be taken back, and `strict` may yet refuse the rest.
        self.complain(layer, layer.apply(lambda s: s.spec.group != SEEDS and is_due(s)))
        self.complain(layer, layer.apply(is_due))

    def _unwind(
        self, top: LockFrame, entered: LockFrame, quiet: Container[str] = ()
    ) -> list[Message]:
        """Return to the layer below `entered`, and say what deserves a warning."""
        new = set(_loaded(top)) - self._loaded_at_entry.get(entered, set(_loaded(top)))
        left: dict[str, IrreversibleError] = {}
        loud = []
        layer: LockFrame | None = top
        while layer is not None and layer is not entered.outer:
            if self._loaded_at_entry.pop(layer, None) is not None and not (
                layer is entered or layer.is_ended
            ):
                text = "A `with lock()` block has ended another thread's, which began later."
                loud.append(Message(text, code="block-ended-early"))
            left.update(layer.undo())
            layer = layer.outer
        notes = []
        for name, error in left.items():
            if name in quiet:
                continue
            notes.append(f"{name} was not restored: {error}.")
            library = by_name()[name.partition(".")[0]]
            if not (error.quiet or library in new or frames.was_pulled_in(library.module)):
                loud.append(Message(notes[-1], code="not-undone"))
        names = sorted(library.name for library in new if library.packages)
        if names and top.settings.threads_in_use:
            notes.append(
                f"Imported inside the block, and left with its thread count: {', '.join(names)}."
            )
        self.leftovers = tuple(notes)
        self._activate(entered.outer)
        if entered.outer is not None:
            self._catch_up(entered.outer)
        return loud

    def _audit(self, layer: LockFrame, libraries: list[Library]) -> None:
        faults = [wording.of_finding(each) for each in self.findings(layer, libraries)]
        lock_state.warn_or_raise(*faults, strict=layer.settings.strict)

    def complain(self, layer: LockFrame, slots: list[BoundControl]) -> None:
        problems = self.problems(slots)
        if problems and layer.settings.portable:
            raise lock_state.as_error(*problems, because="portable")
        lock_state.warn_or_raise(*problems, strict=layer.settings.strict)
        awake = [slot for slot in slots if slot.library not in self.dormant]
        lock_state.warn_once(*wording.of_conflicts(awake))
        if layer.settings.portable:
            in_use = dict.fromkeys(slot.library for slot in awake if is_ready(slot.module))
            uncovered = [each for each in in_use if each.not_portable and each.is_loaded]
            unwatched = [
                each for each in uncovered if each.name in EVENT_LOG.values("not_portable")
            ]
            gaps = {each.name: each.not_portable for each in unwatched}
            lock_state.warn_or_raise(*wording.of_gaps(gaps), strict=layer.settings.strict)

    def _sleep_until_used(self, layer: LockFrame, library: Library, *, is_pulled_in: bool) -> None:
        self.dormant.discard(library)
        if library in self._used:
            return
        try:
            undo = library.controls.watch_first_use(functools.partial(self._wake, library))
        except (AttributeError, LookupError):  # an unknown release: better loud than silent
            undo = None
        if undo is not None:
            layer.remember(f"{library.name}.first-use", undo)
            is_pulled_in = is_pulled_in or frames.was_pulled_in(library.module)
        is_idle = undo is not None and is_pulled_in and not frames.is_named_by_user(library.module)
        (self.dormant if is_idle else self._used).add(library)

    def _wake(self, library: Library) -> None:
        if library not in self.dormant:
            return
        with self.mutex:
            self.dormant.discard(library)
            if (layer := self.top) is None:
                return
            try:
                self._audit(layer, [library])
                self.complain(layer, [s for s in layer.active_slots() if s.library is library])
            except BaseException:
                self.dormant.add(library)  # so that the next use fails too
                raise
            self._used.add(library)

    @contextmanager
    def _around_import(self, module: str) -> Iterator[None]:
        libraries = [library for library in all_libraries() if library.module == module]
        with self.mutex:
            if (layer := self.top) is not None:
                if frames.is_called_by_user() and libraries:
                    # Before the import, so that `strict` does not leave a library half loaded.
                    self._audit(layer, libraries)
                    self._used.update(libraries)
                    if layer.withholds_seeds and not (
                        children.is_worker() or children.is_tracker()
                    ):
                        lock_state.report_problem(children.NOT_SEEDED)
                layer.apply(lambda slot: slot.spec.is_early and slot.module == module)
        with self._streams.kept(layer):
            yield
            with self.mutex:
                if (layer := self.top) is None:
                    return
                for library in libraries:
                    self._sleep_until_used(layer, library, is_pulled_in=True)
                self._streams.keep_too(layer.apply(lambda slot: slot.module == module))
        with self.mutex:
            self._audit(layer, libraries)
            self.complain(layer, [slot for slot in layer.active_slots() if slot.module == module])
            for request in list(self.requests):
                request.catch_up(module)


def wait_for_other_threads_imports() -> None:
    """Call it before taking the mutex, which their import hooks need."""
    for library in all_libraries():
        if is_importing(library.module):
            import_module(library.module)


def _layers(layer: LockFrame | None) -> Iterator[LockFrame]:
    while layer is not None:
        yield layer
        layer = layer.outer


def _loaded(layer: LockFrame) -> list[Library]:
    locked = dict.fromkeys(slot.library for slot in layer.active_slots())
    libraries = [*locked, *layer.audited_only()]
    return [library for library in libraries if is_ready(library.module)]


ENGINE = Engine()
