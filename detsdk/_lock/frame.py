"""One call of lock(): its controls, how far each has got, and how to take them back."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass

from detsdk._config.settings import AUDIT, BATCH_USE, SEEDS, THREADS, Settings
from detsdk._contracts import BrokenLibraryError, ControlSpec, Library
from detsdk._contracts.controls import (
    AbsentError,
    Control,
    ControlStatus,
    IrreversibleError,
    PatchControl,
    Undo,
)
from detsdk._libraries import all_libraries
from detsdk._python.modules import is_loaded
from detsdk._python.patches import Change, Reversible
from detsdk._random import lock_state, scopes
from detsdk._system import ranks
from detsdk.errors import DetsdkError, Message, describe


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
        """The control itself, made at the first use."""
        if self._control is None:
            self._control = self.make()
            lock_state.controls_made.add(self.spec.name)
        return self._control

    @property
    def conflict(self) -> str:
        """What it has replaced that the user had set."""
        return self._control.conflict if self._control else ""

    @property
    def module(self) -> str:
        """The module whose import it waits for."""
        return self.spec.waits_for or self.library.module

    def attempt(self, step: Callable[[Control], Undo | None]) -> Undo | None:
        """Take one step of applying it. A failure becomes its status."""
        try:
            return step(self.control)
        except Exception as error:  # noqa: BLE001  # the user is warned of it
            self.is_tried, self.failure = True, _unsupported(error, self.spec.name)
            return None

    def read(self) -> ControlStatus:
        """Return its status now."""
        waiting = f"until {self.module} is imported"
        if self.is_skipped:
            return ControlStatus("skipped")
        if not self.is_tried and is_ready(self.module):
            fix = f"{self.module} was loaded past the import hook; call lock() again"
            return ControlStatus("too-late", "", fix)
        if not self.is_tried:
            return ControlStatus("pending", "", waiting)
        try:
            status = self.failure or self.control.read()
        except Exception as error:  # noqa: BLE001  # the user is warned of it
            return _unsupported(error, self.spec.name)
        if status.state == "drifted" and self.spec.group == THREADS and ranks.is_worker():
            # torch's loader and joblib do that, the same way in every run.
            return ControlStatus("applied", status.value, "as this worker has set it")
        # A variable counts only once its library is there to read it.
        is_unread = self.spec.yields or (status.state == "applied" and self.library.packages)
        if is_unread and not is_loaded(self.module):
            return ControlStatus("pending", status.value, waiting)
        if self.conflict and not status.detail:
            return dataclasses.replace(status, detail=self.conflict)
        return status


def conflicts_of(controls: Iterable[BoundControl]) -> list[Message]:
    """Return a message for each control that has replaced a value of the user's."""
    texts = [f"{each.spec.name}: {each.conflict}." for each in controls if each.conflict]
    return [Message(text, code="setting-conflict") for text in texts]


def is_importing(module: str) -> bool:
    """Return whether a module's import has begun and not ended."""
    return bool(getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False))


def is_ready(module: str) -> bool:
    """Return whether a module's import has ended."""
    return is_loaded(module) and not is_importing(module)


def _route_to_blocks(library: Library) -> Iterator[Change]:
    yield from library.blocks.route()
    generator, seeded = library.generators.global_generator, lock_state.generators
    if generator is not None and generator.name not in seeded:  # for the blocks' children
        seeded[generator.name] = generator
        yield Reversible(lambda: scopes.root() or seeded.pop(generator.name, None))


def _unsupported(error: Exception, name: str) -> ControlStatus:
    if isinstance(error, AbsentError):
        return ControlStatus("unsupported", "", str(error), notice=True)
    if isinstance(error, BrokenLibraryError):
        skip = name.partition(".")[0]
        return ControlStatus("unsupported", "", f"{error}; fix the plugin, or pass skip=[{skip!r}]")
    cause = error.message if isinstance(error, DetsdkError) else describe(error)
    return ControlStatus("unsupported", "", f"{cause}; set it by hand, and pass skip=[{name!r}]")


def _bind_controls(settings: Settings) -> dict[str, BoundControl]:
    controls = {}
    for library in all_libraries():
        made: dict[str, Control] = {}
        for spec in library.specs_under(settings):
            make = functools.partial(library.make_control, spec, settings, made)
            is_skipped = settings.skips(spec.name, spec.group)
            controls[spec.name] = BoundControl(library, spec, make, is_skipped)
    if settings.portable:
        from detsdk._lock import portable

        # Skipping a library does not make it portable.
        uncovered = [each for each in all_libraries() if each.not_portable]
        controls.update(_own_control(e, "portable-use", portable.watch_use) for e in uncovered)
    if settings.batch_invariant:
        from detsdk._lock import first_use

        for each in all_libraries():
            # Only a library with kernels of its own has a reason not to be portable.
            if each.has("model") and each.not_portable and not each.has("invariance"):
                name, control = _own_control(each, BATCH_USE, first_use.watch_models)
                controls[name] = dataclasses.replace(control, is_skipped=name in settings.skip)
    return controls


def _own_control(
    library: Library, word: str, install: Callable[[Library], Iterator[Change]]
) -> tuple[str, BoundControl]:
    """Return a named control of the lock's own, which no manifest lists."""
    name = f"{library.name}.{word}"
    make = functools.partial(PatchControl, name, functools.partial(install, library))
    return name, BoundControl(library, ControlSpec(name), make)


class LockFrame:
    """One lock. It lies on the one that was active before, to which a `with` block returns."""

    def __init__(
        self,
        settings: Settings,
        outer: LockFrame | None,
        *,
        scope: scopes.ProcessScope | None = None,
        borrows: Callable[[ControlSpec], bool] = lambda spec: False,
        is_of_block: bool = False,
    ) -> None:
        """`scope` starts new streams. The controls that it `borrows` stay as `outer` has them."""
        self.settings, self.outer = settings, outer
        self._scope, self._is_of_block = scope, is_of_block
        self.is_entered = False
        #: Whether it holds what concurrent blocks share, and leaves the process's streams alone.
        self.is_shared = False
        #: Whether it only waits for the locks above it, to be taken back.
        self.is_ended = False
        #: Whether the seeds were left out for this process's sake, and not by the user's wish.
        self.withholds_seeds = False
        #: The seed of an earlier lock, which generators keep where this one skips them.
        self.earlier_seed: int | None = None
        if outer is not None and settings.seed_in_use is None:
            seed = outer.settings.seed_in_use
            self.earlier_seed = outer.earlier_seed if seed is None else seed
        self.controls = _bind_controls(settings)
        self._undos: dict[str, Undo] = {}
        self._borrowed: set[str] = set()
        for name, control in self.controls.items():
            if (
                outer
                and borrows(control.spec)
                and not control.is_skipped
                and name in outer.controls
            ):
                self.controls[name] = outer.controls[name]
                self._borrowed.add(name)

    def share_among_blocks(self) -> None:
        """Seed nothing, and give each concurrent block its own global generators."""
        self.is_shared = True
        for name, control in self.controls.items():
            if control.spec.sets_seed and name not in self._borrowed:
                control.is_skipped = True
        self.add_routes()

    def add_routes(self) -> dict[str, BoundControl]:
        """Add the controls that give each block its own global generators, and return the new."""
        routes = dict(
            _own_control(each, "blocks", _route_to_blocks)
            for each in all_libraries()
            if f"{each.name}.blocks" not in self.controls
            if each.has("blocks") and not self.settings.skips(f"{each.name}.seed", SEEDS)
        )
        self.controls = {**self.controls, **routes}  # another thread may be going through them
        return routes

    def begin(self) -> None:
        """Start its streams, and stop what earlier locks have left running and this one skips."""
        if self.is_shared:
            return
        if self._scope is not None or self.settings.seed_in_use is None:
            self.remember("python.streams", scopes.begin(self._scope))
        for name, each in self.controls.items():
            if each.is_skipped and lock_state.debug:
                lock_state.debug("controls", f"{name} skipped")
            is_running = each.is_skipped and name in lock_state.controls_made
            if is_running and (undo := each.control.withdraw()):
                self.remember(name, undo)
        for name, each in self.outer.controls.items() if self.outer else ():
            is_of_option = each.spec.only_batch_invariant or name.endswith(BATCH_USE)
            is_dropped = is_of_option and each.is_tried and name not in self.controls
            if is_dropped and (undo := each.control.withdraw()):
                self.remember(name, undo)

    def withhold_pending_seeds(self) -> None:
        """Skip the seeds still to come, in a fork without a key: its siblings would share them."""
        for name, unseeded in _bind_controls(self.settings.skipping(SEEDS)).items():
            own = self.controls.get(name)
            if not (own and (own.is_tried or is_loaded(own.module))):
                self.controls[name] = unseeded

    def audited_only(self) -> list[Library]:
        """Return the libraries whose import no control waits for."""
        locked = {e.library.name for e in self.active() if e.module == e.library.module}
        others = [each for each in all_libraries() if each.packages and each.name not in locked]
        return [each for each in others if not self.settings.skips(each.name, AUDIT)]

    def active(self) -> list[BoundControl]:
        """Return the controls that are not skipped."""
        return [control for control in self.controls.values() if not control.is_skipped]

    def loaded(self) -> list[Library]:
        """Return the libraries that it locks or audits, and that are imported."""
        libraries = dict.fromkeys([*(each.library for each in self.active()), *self.audited_only()])
        return [library for library in libraries if is_ready(library.module)]

    def apply(self, is_due: Callable[[BoundControl], bool]) -> list[BoundControl]:
        """Apply the controls that are due, variables first, and return them."""
        due = [each for each in self.active() if not each.is_tried and is_due(each)]
        due.sort(key=lambda each: not each.spec.is_early)
        for each in due:
            each.attempt(lambda control: control.before_any_change())
        with scopes.working_for(scopes.current_block() if self._is_of_block else None):
            for each in due:
                # A control can import a module and so, through the hook, apply the later ones.
                if not each.is_tried:
                    each.is_tried = True
                    if undo := each.attempt(lambda control: control.apply()):
                        self.remember(each.spec.name, undo)
        return due

    def remember(self, name: str, undo: Undo) -> None:
        """Keep an undo, with the lock that owns the control."""
        if name in self._borrowed and self.outer is not None:
            self.outer.remember(name, undo)
        else:
            self._undos.setdefault(name, undo)

    def hand_undos_to(self, shared: LockFrame) -> None:
        """Leave the undos to the last of the blocks that overlap. The first one's are kept."""
        for name, undo in self._undos.items():
            shared._undos.setdefault(name, undo)
        self._undos = {}

    def absorb_outer(self) -> None:
        """Fold in a lock that nothing can return to, so that lock() in a loop does not pile up."""
        outer = self.outer
        if outer is None or any(each.is_entered or each.is_shared for each in (self, outer)):
            return
        later = {name: undo for name, undo in self._undos.items() if name not in outer._undos}
        self._undos = {**outer._undos, **later}
        self._borrowed &= outer._borrowed
        self.outer = outer.outer

    def undo(self, only: Container[str] | None = None) -> dict[str, IrreversibleError]:
        """Take everything back, latest first, and return what stays."""
        left = {}
        for name in [name for name in reversed(self._undos) if only is None or name in only]:
            try:
                with scopes.working_for(None):
                    self._undos.pop(name)()
            except IrreversibleError as error:
                left[name] = error
            except Exception as error:  # noqa: BLE001  # the user is warned of it
                left[name] = IrreversibleError(describe(error))
            if lock_state.debug:
                lock_state.debug("undo", f"{name} stays: {left[name]}" if name in left else name)
        return left
