"""`with lock(seed)` beside other threads or tasks, as in a server's requests.

Each such block has streams of its own. Flags and thread counts belong to the process, so blocks
that overlap share one LockFrame of them, which the last one takes back.
"""

from __future__ import annotations

import _thread
import dataclasses
import os
import sys
import time
from contextvars import ContextVar
from types import FrameType

from detsdk._config.settings import SEEDS, Settings
from detsdk._contracts.controls import Control, ControlStatus, Undo
from detsdk._libraries import loaded_libraries
from detsdk._lock import callers
from detsdk._lock.engine import ENGINE, not_enterable
from detsdk._lock.frame import BoundControl, LockFrame, is_ready
from detsdk._python import thread_basics
from detsdk._random import lock_state, managed, scopes
from detsdk.errors import Message

#: How long a block waits for one other block, which may be waiting for it in turn.
_PATIENCE_S = 20
_SHARED = Message(
    "`with lock(seed)` blocks have overlapped while {} was in use, whose generator they share, so "
    "their results need not repeat. Run them one at a time, or give each a generator of its own.",
    code="blocks-share-generator",
)
_OTHER_OPTIONS = Message(
    "`with lock()` blocks with different options have overlapped, but options belong to the whole "
    "process. Give them to one lock() at start-up, and only the seed to each block.",
    code="blocks-differ",
)
_LEFT_ELSEWHERE = Message(
    "A `with lock(seed)` block has ended in another thread or task than it began in, so the code "
    "in between may not have had its seed. Put the block around that code itself.",
    code="block-moved",
)
_IMPORTED_MEANWHILE = Message(
    "Another thread imported {0} during a `with lock(seed)` block, which could not seed it. "
    "Import {0} before the blocks begin.",
    code="imported-during-block",
)


class _OwnSeed(Control):
    """How the report shows a generator that the block has to itself."""

    def __init__(self, name: str, seed: int) -> None:
        super().__init__(name)
        self._seed = seed

    def apply(self) -> None:
        return None

    def read(self) -> ControlStatus:
        return ControlStatus("applied", str(self._seed), "for this block only")


class _Turns:
    """Lets one thread's block at a time use the generators that cannot be told apart by block."""

    def __init__(self) -> None:
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._lock, self._taken_at = _thread.allocate_lock(), 0.0

    def take(self) -> Undo | None:
        asyncio, lock = sys.modules.get("asyncio"), self._lock
        may_wait = asyncio is None or asyncio._get_running_loop() is None
        while not lock.acquire(timeout=1 if may_wait else 0):
            if not may_wait or time.monotonic() - self._taken_at > _PATIENCE_S:
                return None
        self._taken_at = time.monotonic()
        return lock.release


_TURNS = _Turns()
_current: ContextVar[ConcurrentLock | None] = ContextVar("detsdk lock", default=None)


def current() -> ConcurrentLock | None:
    """Return the open lock that the calling code is inside."""
    lock = _current.get()
    while lock is not None and lock not in ENGINE.blocks:
        lock = lock.outer
    block = scopes.current_block()  # a pool's task is given only that
    owners = (each for each in list(ENGINE.blocks) if block and each.block is block)
    return lock or next(owners, None)


def is_concurrent(caller: FrameType) -> bool:
    """Return whether a call of lock() that has company begins a `with` block, or is inside one."""
    return current() is not None or callers.enters_result(caller)


class ConcurrentLock:
    """The lock of one `with lock()` block that runs beside other code."""

    def __init__(self, settings: Settings, *, has_own_streams: bool) -> None:
        self.settings, self.outer = settings, current()
        self.is_entered = False
        self.block: scopes.Block | None = None
        if has_own_streams:
            self.block = scopes.Block(settings.seed, scopes.ProcessScope(str(settings.seed)))
        #: The controls that set its seed.
        self.seeding = LockFrame(settings, None, is_of_block=True)
        self.seeding.controls = {
            name: self._own_seed(control)
            for name, control in self.seeding.controls.items()
            if control.spec.sets_seed and has_own_streams
        }
        self._thread = thread_basics.get_ident()
        self._prepared: dict[object, Undo] = {}
        self._undos: list[Undo] = []
        self._shared: LockFrame

    def _own_seed(self, control: BoundControl) -> BoundControl:
        if control.spec.name == f"{control.library.name}.seed" and control.library.has("blocks"):
            return dataclasses.replace(
                control, make=lambda: _OwnSeed(control.spec.name, self.settings.seed)
            )
        return control

    def open(self) -> None:
        """Apply it. If that raises, the process is as it was."""
        if self.outer is not None and self.outer.is_replaced_by(self):
            self.outer.close(check_drift=False)
            self.outer = current()
        self._take_turn()
        with ENGINE.mutex:
            try:
                self._shared = self._join_or_push()
            except BaseException:
                self._run_undos()
                raise
            ENGINE.blocks.append(self)
            _current.set(self)
            try:
                if self.block is not None:
                    scopes.switch_block(self.block)
                    self.catch_up()
            except BaseException:
                self.close(check_drift=False)
                raise

    def is_replaced_by(self, later: ConcurrentLock) -> bool:
        """Return whether this is a plain lock(seed) in a block, which the next one ends."""
        return not self.is_entered and later.block is not None and self._thread == later._thread

    def _take_turn(self) -> None:
        if self.block is None or self.block.outer is not None:
            return
        shared = [
            library.name
            for library in loaded_libraries()
            if not self.settings.skips(f"{library.name}.seed")
            and is_ready(library.module)
            and library.generators.shares_generator_in_use()
        ]
        if shared := shared + list(lock_state.registered):
            if release := _TURNS.take():
                self._undos.append(release)
            else:
                lock_state.report_problem(_SHARED.format(" or ".join(shared)))

    def _join_or_push(self) -> LockFrame:
        settings = dataclasses.replace(self.settings, seed=0)
        top = ENGINE.top
        if top and top.is_shared and dataclasses.replace(top.settings, seed=0) == settings:
            return top
        if any(
            not self._is_inside(other) and other._differs_from(settings) for other in ENGINE.blocks
        ):
            lock_state.report_problem(_OTHER_OPTIONS)
        shared = LockFrame(self.settings, top, borrows=lambda spec: spec.sets_seed)
        shared.share_among_blocks()
        ENGINE.push(shared)
        return shared

    def _differs_from(self, settings: Settings) -> bool:
        unseeded = (
            dataclasses.replace(each.skipping(SEEDS), seed=0) for each in (self.settings, settings)
        )
        return len(set(unseeded)) > 1

    def _is_inside(self, other: ConcurrentLock) -> bool:
        return self.outer is not None and (self.outer is other or self.outer._is_inside(other))

    def catch_up(self, imported: str = "") -> None:
        """Seed what is loaded, if the caller is working for this block."""
        if self.block is None or scopes.current_block() is not self.block:
            return
        for hook in (
            list(scopes.thread_hooks.values()) if self._thread == thread_basics.get_ident() else ()
        ):
            if hook not in self._prepared:
                self._prepared[hook] = hook()
        untried = [control for control in self.seeding.active() if not control.is_tried]
        due = [
            control for control in untried if control.module == imported or is_ready(control.module)
        ]
        for library in dict.fromkeys(control.library for control in due):
            generators = library.generators
            is_ours = generators.seeds_each_thread or (self.outer and not library.has("blocks"))
            if is_ours and (restore := generators.save_random()):
                self._undos.append(restore)
        applied = self.seeding.apply(lambda control: any(control is each for each in due))
        self.seeding.hand_undos_to(self._shared)
        ENGINE.check(self.seeding, applied)

    def enter(self) -> None:
        """Begin the `with` block."""
        if self.is_entered or current() is not self:
            raise not_enterable()
        self.is_entered = True

    def close(self, *, check_drift: bool) -> None:
        """End the block, and take the shared lock back if no other block is open."""
        with ENGINE.mutex:
            if self not in ENGINE.blocks:
                return
            is_at_home = (here := current()) is not None and (here is self or here._is_inside(self))
            for inner in [each for each in ENGINE.blocks if each.outer is self]:
                if not inner.is_entered:
                    inner.close(check_drift=False)
            drift = ENGINE.problems(ENGINE.top.active()) if check_drift and ENGINE.top else []
            if self.block is not None and not is_at_home:
                drift.append(_LEFT_ELSEWHERE)
            elif self.block is not None:
                missed = [
                    n for n, hook in scopes.thread_hooks.items() if hook not in self._prepared
                ]
                drift += map(_IMPORTED_MEANWHILE.format, missed)
            try:
                self._end()
            finally:
                self._run_undos()
        ENGINE.warn_after_block(drift if check_drift else [], strict=self.settings.strict)

    def _end(self) -> None:
        ENGINE.blocks.remove(self)
        for undo in self._prepared.values():
            undo()
        if self.block is not None:
            self.block.is_open = False
            scopes.switch_block(scopes.current_block())
        _current.set(current())
        if not any(each._shared is self._shared for each in ENGINE.blocks):
            self._shared.is_ended = True
            ENGINE.drop_ended(quiet=self._unseed())

    def _unseed(self) -> list[str]:
        """Make generators that cannot be saved unpredictable again, and return their controls."""
        process, names = ENGINE.process_lock(), []
        if not ENGINE.blocks and (process is None or process.settings.seed_in_use is None):
            for control in self.seeding.active():
                generator = control.is_tried and control.library.generators.global_generator
                if isinstance(generator, managed.SeedOnly):
                    generator.put(int.from_bytes(os.urandom(4), "big") >> 1)
                    names.append(control.spec.name)
        return names

    def _run_undos(self) -> None:
        while self._undos:
            self._undos.pop()()
