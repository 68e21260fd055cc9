"""A control is one setting that can apply itself, read itself back and undo itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from detsdk._config.settings import SEEDS
from detsdk._python.patches import Change
from detsdk._random import managed
from detsdk.errors import DetsdkError

State = Literal["applied", "pending", "too-late", "drifted", "skipped", "unsupported"]
Undo = Callable[[], object]


@dataclass(frozen=True)
class ControlStatus:
    """What a control found. A `notice` is shown, but is no reason to warn or to fail."""

    state: State
    value: str = ""
    detail: str = ""
    notice: bool = False

    @property
    def is_problem(self) -> bool:
        return self.state in ("too-late", "drifted", "unsupported") and not self.notice


class AbsentError(DetsdkError):
    """This build has no such feature, so there is nothing to lock."""


class IrreversibleError(DetsdkError):
    """An undo left something behind. `quiet` if that only keeps the program more repeatable."""

    def __init__(self, reason: str, *, quiet: bool = False) -> None:
        super().__init__(reason)
        self.quiet = quiet


class Control(ABC):
    #: Applied when lock() is called, because the library looks at it while it is imported.
    early = False
    #: Whether it holds a thread count, although it is not in that group.
    has_thread_count = False

    def __init__(
        self, name: str, summary: str, *, group: str | None = None, waits_for: str | None = None
    ) -> None:
        self.name = name
        self.summary = summary
        self.group = group
        #: The module that must be imported first, if that is not the library's own.
        self.waits_for = waits_for
        #: What `apply` replaced that the user had set.
        self.conflict = ""

    @property
    def sets_seed(self) -> bool:
        return self.group == SEEDS and not isinstance(self, PatchControl)

    def before_any_change(self) -> None:  # noqa: B027
        """Note what the library has already read, before any control exports a variable."""

    @abstractmethod
    def apply(self) -> Undo | None:
        """Make the change, and return what takes it back."""

    @abstractmethod
    def read(self) -> ControlStatus:
        """Ask the library for the present value."""

    def withdraw(self) -> Undo | None:
        """This lock skips the control, so stop what an earlier one has left running."""
        return None


WRAPPER_REPLACED = ControlStatus(
    "drifted", "", "other code has replaced the lock's wrapper; lock() again"
)


def in_order(undos: Sequence[Undo | None]) -> Undo:
    return lambda: [undo() for undo in undos if undo]


def changed_since(value: object, wanted: object, name: str) -> ControlStatus:
    cure = f"set to {wanted} and changed since; remove that change, or pass skip=[{name!r}]"
    return ControlStatus("drifted", str(value), cure)


class ValueControl(Control):
    """A value with a getter and a setter. Wanting None leaves it alone and only reports it."""

    _set_by_lock: ClassVar[dict[str, object]] = {}

    def __init__(
        self,
        name: str,
        summary: str,
        *,
        wanted: object,
        get: Callable[[], object],
        put: Callable[[Any], object],
        default: object = None,
        group: str | None = None,
    ) -> None:
        """Give the library's `default` to have any third value reported as the user's."""
        super().__init__(name, summary, group=group)
        self._wanted, self._get, self._put, self._default = wanted, get, put, default

    def apply(self) -> Undo | None:
        before = self._get()
        if self._wanted is None:
            return None
        expected = (self._default, self._wanted, self._set_by_lock.get(self.name))
        if self._default is not None and before not in expected:
            self.conflict = f"was {before}, and is now {self._wanted}"
        self._put(self._wanted)
        self._set_by_lock[self.name] = self._wanted
        return lambda: self._put(before)

    def read(self) -> ControlStatus:
        value = self._get()
        if self._wanted is None:
            return ControlStatus("skipped", str(value), "left as it is")
        if value != self._wanted:
            return changed_since(value, self._wanted, self.name)
        return ControlStatus("applied", str(value))


class PatchControl(Control):
    """Wrappers that hold no settings, so that one set serves every lock until one skips it."""

    _installed: ClassVar[dict[str, tuple[PatchControl, list[Change]]]] = {}

    def __init__(
        self,
        name: str,
        summary: str,
        install: Callable[[], Iterable[Change]],
        *,
        group: str | None,
        waits_for: str | None = None,
    ) -> None:
        super().__init__(name, summary, group=group, waits_for=waits_for)
        self._install = install

    def _holds(self) -> bool:
        _, changes = self._installed.get(self.name, (self, []))
        return bool(changes) and all(change.in_place() for change in changes)

    def apply(self) -> Undo | None:
        if self._holds():
            return None
        undo = self.withdraw() or self.withdraw
        changes: list[Change] = []
        self._installed[self.name] = self, changes
        try:
            changes.extend(self._install())
        except BaseException:
            self.withdraw()
            raise
        return undo

    def withdraw(self) -> Undo | None:
        if self.name not in self._installed:
            return None
        control, changes = self._installed.pop(self.name)
        for change in reversed(changes):
            if change.in_place():  # else what has replaced it is not ours to remove
                change.undo()
        return control.apply

    def read(self) -> ControlStatus:
        return ControlStatus("applied") if self._holds() else WRAPPER_REPLACED


class SeedControl(Control):
    """A global generator. It is read back once: drawing from it or reseeding it is no drift."""

    def __init__(
        self,
        name: str,
        summary: str,
        seed: int,
        *,
        put: Callable[[int], object],
        holds: Callable[[int], bool] | None,
        save: Callable[[], Undo] | None,
        stream: managed.ManagedGenerator,
    ) -> None:
        super().__init__(name, summary, group=SEEDS)
        self._seed, self._put, self._holds, self._save = seed, put, holds, save
        self.stream = stream
        self._confirmed = False

    def apply(self) -> Undo:
        undo = self._save() if self._save else _lost_stream
        restore_mark = managed.saved_explicit(self.stream)
        self._put(self._seed)
        self._confirmed = self._holds is None or self._holds(self._seed)
        deactivate = managed.activate(self.stream)

        def restore() -> None:
            deactivate()
            try:
                undo()
            finally:
                restore_mark()

        return restore

    def withdraw(self) -> Undo:
        return managed.withdraw(self.stream.name)

    def read(self) -> ControlStatus:
        if not self._confirmed:
            return ControlStatus("unsupported", "", "the generator did not take the seed")
        return ControlStatus("applied", str(self._seed))


def _lost_stream() -> None:
    raise IrreversibleError("the library cannot save its generator, so it stays seeded")


def replays(put: Callable[[int], object], draw: Callable[[], object], seed: int) -> bool:
    """Read back a generator that has no getter: its draws must follow the seed."""
    draws = []
    for trial in (seed, seed ^ 1, seed):
        put(trial)
        draws.append(draw())
    put(seed)
    return draws[0] == draws[2] != draws[1]
