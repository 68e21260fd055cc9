"""The capability `controls`, and the kinds of control that libraries build on."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from detsdk._config.settings import THREADS, Settings
from detsdk._contracts import Capability, ControlSpec, Library
from detsdk._python.patches import Change
from detsdk._random import lock_state, managed
from detsdk._system import export, saved_variable, users_value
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
    """One setting that can be applied, read back and undone. The manifest describes it."""

    def __init__(self, name: str) -> None:
        self.name = name
        #: What `apply` replaced that the user had set.
        self.conflict = ""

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


class Controls(Capability):
    """What lock() sets in a library. It can be asked while the library is still being imported."""

    def controls(self, settings: Settings) -> list[Control]:
        """The manifest's controls that have no `exports`. Making them must change nothing."""
        return []

    def has_read(self, variable: str) -> bool:
        """Whether the library has read an exported variable that has a `deadline`."""
        return True

    def default_of(self, variable: str) -> str | None:
        """The value that the library acts on when such a variable is not set."""
        return None

    def confirm(self, variable: str, status: ControlStatus) -> ControlStatus:
        """The status of such a variable's control, corrected by asking the library itself."""
        return status

    def chosen_threads(self) -> int | None:
        """A thread count that the program has already given the library."""
        return None

    def watch_first_use(self, callback: Callable[[], None]) -> Undo | None:
        """Call back before the first computation. None if that is past, or cannot be seen."""
        return None

    def entry_points(self) -> list[tuple[object, str]] | None:
        """Owners and names of functions, one of which every computation calls. None if unknown."""
        return None

    def portability_gaps(self) -> dict[str, str]:
        """The parts of the library that are in use and not portable, with the reason."""
        return {}


WRAPPER_REPLACED = ControlStatus(
    "drifted", "", "other code has replaced the lock's wrapper; lock() again"
)


def in_order(undos: Sequence[Undo | None]) -> Undo:
    """Return one undo that runs all of these."""
    return lambda: [undo() for undo in undos if undo]


def changed_since(value: object, wanted: object, name: str) -> ControlStatus:
    """Return the status of a value that has drifted."""
    fix = f"set to {wanted} and changed since; remove that change, or pass skip=[{name!r}]"
    return ControlStatus("drifted", str(value), fix)


class ValueControl(Control):
    """A value with a getter and a setter. Wanting None leaves it alone and only reports it."""

    def __init__(
        self,
        name: str,
        *,
        wanted: object,
        get: Callable[[], object],
        put: Callable[[Any], object],
        default: object = None,
    ) -> None:
        """Give the library's `default` to have any third value reported as the user's."""
        super().__init__(name)
        self._wanted, self._get, self._put, self._default = wanted, get, put, default

    def apply(self) -> Undo | None:
        before = self._get()
        if self._wanted is None:
            return None
        expected = (self._default, self._wanted, lock_state.values_set.get(self.name))
        if self._default is not None and before not in expected:
            self.conflict = f"was {before}, and is now {self._wanted}"
        self._put(self._wanted)
        lock_state.values_set[self.name] = self._wanted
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

    def __init__(self, name: str, install: Callable[[], Iterable[Change]]) -> None:
        super().__init__(name)
        self._install = install

    def _holds(self) -> bool:
        changes, _ = lock_state.patches.get(self.name, ([], None))
        return bool(changes) and all(change.in_place() for change in changes)

    def apply(self) -> Undo | None:
        if self._holds():
            return None
        undo = self.withdraw() or self.withdraw
        changes: list[Change] = []
        lock_state.patches[self.name] = changes, self.apply
        try:
            changes.extend(self._install())
        except BaseException:
            self.withdraw()
            raise
        return undo

    def withdraw(self) -> Undo | None:
        if self.name not in lock_state.patches:
            return None
        changes, install_again = lock_state.patches.pop(self.name)
        for change in reversed(changes):
            if change.in_place():  # else what has replaced it is not ours to remove
                change.undo()
        return install_again

    def read(self) -> ControlStatus:
        return ControlStatus("applied") if self._holds() else WRAPPER_REPLACED


class SeedControl(Control):
    """A global generator. It is read back once: drawing from it or reseeding it is no drift."""

    def __init__(
        self,
        name: str,
        seed: int,
        *,
        put: Callable[[int], object],
        holds: Callable[[int], bool] | None,
        save: Callable[[], Undo] | None,
        generator: managed.ManagedGenerator,
    ) -> None:
        super().__init__(name)
        self._seed, self._put, self._holds, self._save = seed, put, holds, save
        self._generator = generator
        self._confirmed = False

    def apply(self) -> Undo:
        undo = self._save() if self._save else _stay_seeded
        restore_mark = managed.saved_mark(self._generator)
        self._put(self._seed)
        self._confirmed = self._holds is None or self._holds(self._seed)
        deactivate = managed.activate(self._generator)

        def restore() -> None:
            deactivate()
            try:
                undo()
            finally:
                restore_mark()

        return restore

    def seed_again(self) -> None:
        """Put the generator back to the start of the plain seed's stream."""
        self._put(self._seed)
        self._generator.set_user_seeded(False)

    def withdraw(self) -> Undo:
        return managed.withdraw(self._generator.name)

    def read(self) -> ControlStatus:
        if not self._confirmed:
            return ControlStatus("unsupported", "", "the generator did not take the seed")
        detail = "" if self._holds else "the library cannot read it back"
        return ControlStatus("applied", str(self._seed), detail)


def _stay_seeded() -> None:
    raise IrreversibleError("the library cannot save its generator, so it stays seeded")


def replays(put: Callable[[int], object], draw: Callable[[], object], seed: int) -> bool:
    """Read back a generator that has no getter: its draws must follow the seed."""
    draws = []
    for trial in (seed, seed ^ 1, seed):
        put(trial)
        draws.append(draw())
    put(seed)
    return draws[0] == draws[2] != draws[1]


class EnvControl(Control):
    """Exports variables, keeping any value of the user's that `accepts` allows."""

    def __init__(
        self,
        name: str,
        values: Mapping[str, str],
        *,
        accepts: Callable[[str], bool] = lambda value: False,
        yields: bool = False,
    ) -> None:
        """With `yields`, any other value of the user's stays too, and is read back as a problem."""
        super().__init__(name)
        self.values = values
        self._accepts, self._yields = accepts, yields

    def is_fine(self, name: str, value: str | None) -> bool:
        if value is None:
            return False
        return value.lower() == self.values[name].lower() or self._accepts(value)

    def apply(self) -> Undo:
        undos = [saved_variable(name) for name in self.values]
        conflicts = []
        for name, wanted in self.values.items():
            if self.is_fine(name, os.environ.get(name)) or (self._yields and users_value(name)):
                continue
            if users_value(name):
                conflicts.append(f"{name} was {users_value(name)!r}, and is now {wanted!r}")
            export(name, wanted)
        self.conflict = "; ".join(conflicts)
        return in_order(undos)

    def read(self) -> ControlStatus:
        for name, wanted in self.values.items():
            value = os.environ.get(name)
            if self._yields and value and not self.is_fine(name, value):
                fix = f"your value lets results vary; unset it, or pass skip=[{self.name!r}]"
                return ControlStatus("drifted", _assignment(name, value), fix)
            if not self.is_fine(name, value):
                return changed_since(_assignment(name, value), wanted, self.name)
        first, *others = self.values
        more = f" and {len(others)} more" if others else ""
        return ControlStatus("applied", _assignment(first, os.environ[first]) + more)


class ReadOnceEnvControl(EnvControl):
    """A variable that its library reads once, so that a later change does nothing.

    What the library saw outlives any one lock, or a second lock() would claim success.
    """

    def __init__(
        self,
        name: str,
        variable: str,
        value: str,
        *,
        was_read: Callable[[], bool],
        deadline: str,
        fallback: Callable[[], str | None] = lambda: None,
        accepts: Callable[[str], bool] = lambda value: False,
        confirm: Callable[[ControlStatus], ControlStatus] = lambda status: status,
        quiet: bool = True,
        insist: bool = True,
        yields: bool = False,
    ) -> None:
        """`fallback` gives the value that the library acts on when the variable is not set.

        Without `insist`, coming too late is only a notice. With `quiet`, so is an undo that does.
        """
        super().__init__(name, {variable: value}, accepts=accepts, yields=yields)
        self.variable, self._insist, self._quiet, self._confirm = variable, insist, quiet, confirm
        self._was_read, self._deadline, self._fallback = was_read, deadline, fallback

    def _in_effect(self) -> str | None:
        return os.environ.get(self.variable) or self._fallback()

    def before_any_change(self) -> None:
        if self.name not in lock_state.variables_read and self._was_read():
            lock_state.variables_read[self.name] = self._in_effect()

    def apply(self) -> Undo:
        restore = super().apply()

        def undo() -> None:
            self.before_any_change()
            restore()
            seen = lock_state.variables_read.get(self.name, self._in_effect())
            if seen != self._in_effect():
                kept = f"the library has read {_assignment(self.variable, seen)} and keeps it"
                raise IrreversibleError(kept, quiet=self._quiet)

        return undo

    def read(self) -> ControlStatus:
        read = lock_state.variables_read
        is_late = self.name in read and not self.is_fine(self.variable, read[self.name])
        kept = users_value(self.variable) if self._yields else None
        if is_late and not (
            kept and kept == read[self.name]
        ):  # an earlier lock() would keep it too
            seen = _assignment(self.variable, read[self.name])
            fix = f"call lock() before {self._deadline}"
            return self._confirm(ControlStatus("too-late", seen, fix, notice=not self._insist))
        return self._confirm(super().read())


def _assignment(name: str, value: str | None) -> str:
    return f"{name} unset" if value is None else f"{name}={value}"


def disobeyed(
    variable: str, status: ControlStatus, found_instead: Callable[[], str | None]
) -> ControlStatus:
    """The status, unless the library turns out to use another instruction set than it was told."""
    if status.state == "applied" and (found := found_instead()):
        fix = f"this build does not obey {variable}; install the project's own wheel"
        return ControlStatus("unsupported", found, fix)
    return status


def exporting(library: Library, spec: ControlSpec, settings: Settings) -> Control:
    """The control for a manifest's `exports`. It loads no code until the library is imported."""

    def filled(text: str) -> str:
        return text.replace("{threads}", str(settings.threads))

    def accepts(value: str) -> bool:
        return bool(keeps and re.fullmatch(filled(keeps), value, re.IGNORECASE))

    is_portable = settings.portable and spec.portable_exports
    exports, keeps = (spec.portable_exports, "") if is_portable else (spec.exports, spec.keeps)
    values = {name: filled(value) for name, value in exports.items()}
    if not spec.deadline:
        return EnvControl(spec.name, values, accepts=accepts, yields=spec.yields)
    [(variable, value)] = values.items()
    return ReadOnceEnvControl(
        spec.name,
        variable,
        value,
        was_read=lambda: library.is_loaded and library.controls.has_read(variable),
        deadline=filled(spec.deadline),
        fallback=lambda: library.controls.default_of(variable) if library.is_loaded else None,
        confirm=lambda read: (
            library.controls.confirm(variable, read) if library.is_loaded else read
        ),
        accepts=accepts,
        yields=spec.yields,
        quiet=not spec.group,
        insist=spec.group != THREADS or settings.threads_given,
    )
