"""One call of lock(): its controls, how far each has got, and how to take them back."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

from detsdk._config.settings import AUDIT, SEEDS, THREADS, Settings
from detsdk._contracts import ControlSpec, Library
from detsdk._contracts.controls import (
    AbsentError,
    Control,
    ControlStatus,
    IrreversibleError,
    PatchControl,
    Undo,
)
from detsdk._libraries import all_libraries
from detsdk._lock import children
from detsdk._python.modules import is_loaded
from detsdk._python.patches import Change, Reversible
from detsdk._random import blocks, managed, scopes
from detsdk.errors import DetsdkError, describe

_ever_made: set[str] = set()


@dataclass
class BoundControl:
    """A control under one lock. Its code is loaded only when it is due."""

    library: Library
    spec: ControlSpec
    make: Callable[[], Control]
    is_skipped: bool = False
    is_tried: bool = False
    failure: ControlStatus | None = None
    _control: Control | None = None

    @property
    def control(self) -> Control:
        if self._control is None:
            self._control = self.make()
            _ever_made.add(self.spec.name)
        return self._control

    @property
    def conflict(self) -> str:
        return self._control.conflict if self._control else ""

    @property
    def module(self) -> str:
        return self.spec.waits_for or self.library.module

    def apply(self) -> Undo | None:
        self.is_tried = True
        try:
            return self.control.apply()
        except Exception as error:  # noqa: BLE001  # the user is warned of it
            self.failure = _unsupported(error, self.spec.name)
            return None

    def withdraw(self) -> Undo | None:
        """Stop what an earlier lock has left running. None can have, unless it made the control."""
        return self.control.withdraw() if self.spec.name in _ever_made else None

    def read(self) -> ControlStatus:
        if self.is_skipped:
            return ControlStatus("skipped")
        if not self.is_tried and is_loaded(self.module) and not is_importing(self.module):
            fix = f"{self.module} was loaded past the import hook; call lock() again"
            return ControlStatus("too-late", "", fix)
        if not self.is_tried:
            return ControlStatus("pending", "", f"until {self.module} is imported")
        try:
            reading = self.failure or self.control.read()
        except Exception as error:  # noqa: BLE001  # the user is warned of it
            return _unsupported(error, self.spec.name)
        if reading.state == "drifted" and self.spec.group == THREADS and children.is_worker():
            # torch's loader and joblib do that, the same way in every run.
            return ControlStatus("applied", reading.value, "as this worker has set it")
        # A variable counts only once its library is there to read it.
        if reading.state == "applied" and self.library.packages and not is_loaded(self.module):
            return ControlStatus("pending", reading.value, f"until {self.module} is imported")
        if self.conflict and not reading.detail:
            return dataclasses.replace(reading, detail=self.conflict)
        return reading


def is_importing(module: str) -> bool:
    return bool(getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False))


def is_ready(module: str) -> bool:
    return is_loaded(module) and not is_importing(module)


def _route_to_blocks(library: Library) -> Iterator[Change]:
    yield from library.blocks.route()
    stream = library.generators.global_generator
    if stream is not None and stream.name not in managed.active:  # for the blocks' children
        managed.active[stream.name] = stream
        yield Reversible(lambda: scopes.root() or managed.active.pop(stream.name, None))


def _unsupported(error: Exception, name: str) -> ControlStatus:
    if isinstance(error, AbsentError):
        return ControlStatus("unsupported", "", str(error), notice=True)
    cause = error.message if isinstance(error, DetsdkError) else describe(error)
    fix = f"set it by hand, and pass skip=[{name!r}]"
    return ControlStatus("unsupported", "", f"{cause}; {fix}")


def _slots(settings: Settings) -> dict[str, BoundControl]:
    slots = {}
    for library in all_libraries():
        made: dict[str, Control] = {}
        for spec in library.specs_under(settings):
            make = functools.partial(library.make_control, spec, settings, made)
            is_skipped = settings.skips(spec.name, spec.group)
            slots[spec.name] = BoundControl(library, spec, make, is_skipped)
    if settings.portable:
        from detsdk._lock import uncovered

        # Skipping a library does not make it portable.
        uncovering = [each for each in all_libraries() if each.not_portable]
        slots.update(_patch_slot(each, "portable-use", uncovered.watch) for each in uncovering)
    return slots


def _patch_slot(
    library: Library, word: str, install: Callable[[Library], Iterator[Change]]
) -> tuple[str, BoundControl]:
    """A named control of the lock's own, which no manifest lists."""
    name = f"{library.name}.{word}"
    make = functools.partial(PatchControl, name, functools.partial(install, library))
    return name, BoundControl(library, ControlSpec(name), make)


class LockFrame:
    """A layer lies on the one that was active before, to which a `with` block returns."""

    def __init__(
        self,
        settings: Settings,
        outer: LockFrame | None,
        *,
        root: scopes.ProcessScope | None = None,
        borrows: Callable[[ControlSpec], bool] = lambda spec: False,
        is_of_block: bool = False,
    ) -> None:
        """`root` starts new streams. The controls that it `borrows` stay as `outer` has them."""
        self._root = root
        self.settings, self.outer = settings, outer
        self.is_entered = False
        #: Whether it holds what overlapping blocks share, and leaves the process's streams alone.
        self.is_for_requests = False
        #: Whether it only waits for the layers above it, to be taken back.
        self.is_ended = False
        self._is_of_block = is_of_block
        #: Whether the seeds were left out for this process's sake, and not by the user's wish.
        self.withholds_seeds = False
        #: The seed of an earlier lock, which generators keep where this one skips them.
        self.earlier_seed: int | None = None
        if outer is not None and settings.seed_in_use is None:
            seed = outer.settings.seed_in_use
            self.earlier_seed = outer.earlier_seed if seed is None else seed
        self.slots = _slots(settings)
        self._undos: dict[str, Undo] = {}
        self._borrowed: set[str] = set()
        if outer is not None:
            for name, slot in self.slots.items():
                if borrows(slot.spec) and not slot.is_skipped and name in outer.slots:
                    self.slots[name] = outer.slots[name]
                    self._borrowed.add(name)

    def serve_requests(self) -> None:
        self.is_for_requests = True
        for name, slot in self.slots.items():
            if slot.spec.sets_seed and name not in self._borrowed:
                slot.is_skipped = True
        for library in all_libraries():
            if library.has("blocks") and not self.settings.skips(f"{library.name}.seed", SEEDS):
                self.slots.update([_patch_slot(library, "blocks", _route_to_blocks)])

    def begin(self) -> None:
        """Start its streams, and stop what earlier locks have left running and this one skips."""
        if self.is_for_requests:
            return
        if self._root is not None or self.settings.seed_in_use is None:
            self.remember("python.streams", scopes.begin(self._root))
        for slot in self.slots.values():
            if slot.is_skipped and (undo := slot.withdraw()):
                self.remember(slot.spec.name, undo)

    def withhold_pending_seeds(self) -> None:
        """In a fork without a key: siblings that import a library must not share its seed."""
        unseeded = dataclasses.replace(self.settings, skip=self.settings.skip | {SEEDS})
        for name, slot in _slots(unseeded).items():
            if not (name in self.slots and (self.slots[name].is_tried or is_loaded(slot.module))):
                self.slots[name] = slot

    def audited_only(self) -> list[Library]:
        """The libraries that have no control to be watched for."""
        locked = {slot.library.name for slot in self.slots.values()}
        others = [each for each in all_libraries() if each.packages and each.name not in locked]
        return [each for each in others if not self.settings.skips(each.name, AUDIT)]

    def active_slots(self) -> list[BoundControl]:
        return [slot for slot in self.slots.values() if not slot.is_skipped]

    def apply(self, is_due: Callable[[BoundControl], bool]) -> list[BoundControl]:
        """Apply the controls that are due, variables first, and return them."""
        due = [slot for slot in self.active_slots() if not slot.is_tried and is_due(slot)]
        due.sort(key=lambda slot: not slot.spec.is_early)
        for slot in due:
            try:
                slot.control.before_any_change()
            except Exception as error:  # noqa: BLE001  # the user is warned of it
                slot.is_tried, slot.failure = True, _unsupported(error, slot.spec.name)
        with blocks.working_for(blocks.current() if self._is_of_block else None):
            for slot in due:
                # A control can import a module and so, through the hook, apply the later ones.
                if not slot.is_tried and (undo := slot.apply()):
                    self.remember(slot.spec.name, undo)
        return due

    def remember(self, name: str, undo: Undo) -> None:
        if name in self._borrowed and self.outer is not None:
            self.outer.remember(name, undo)
        else:
            self._undos.setdefault(name, undo)

    def hand_undos_to(self, shared: LockFrame) -> None:
        """Of blocks that overlap, the first finds the process's state and the last puts it back."""
        for name, undo in self._undos.items():
            shared._undos.setdefault(name, undo)
        self._undos = {}

    def absorb_outer(self) -> None:
        """Fold in a layer that nothing can return to, so that lock() in a loop does not pile up."""
        outer = self.outer
        if outer is None or any(e.is_entered or e.is_for_requests for e in (self, outer)):
            return
        later = {name: undo for name, undo in self._undos.items() if name not in outer._undos}
        self._undos = {**outer._undos, **later}
        self._borrowed &= outer._borrowed
        self.outer = outer.outer

    def undo(self, only: Container[str] | None = None) -> Iterator[tuple[str, IrreversibleError]]:
        """Take everything back, latest first, and yield what stays."""
        for name in [name for name in reversed(self._undos) if only is None or name in only]:
            try:
                with blocks.working_for(None):
                    self._undos.pop(name)()
            except IrreversibleError as error:
                yield name, error
            except Exception as error:  # noqa: BLE001  # the user is warned of it
                yield name, IrreversibleError(describe(error))
