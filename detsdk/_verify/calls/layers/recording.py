"""Running one side of a comparison under watch, and keeping what its layers computed."""

from __future__ import annotations

import functools
import math
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np

from detsdk._contracts.layers import Computed, Layers, Shortcut
from detsdk._contracts.model import CheckSkippedError, Function
from detsdk._contracts.rounding import Rounding
from detsdk._libraries import loaded_libraries
from detsdk._python.modules import is_user_file
from detsdk._values.flatten import Leaves
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.layers.gaps import plain

_IN_MEMORY = 256 << 20
_MOST_STEPS = 50_000
_LONGEST_STRETCH = 200
#: Given a step's number and what it has computed, returns other values for it or None.
Listener = Callable[[int, Computed], Any]


class Store:
    """Copies of arrays: the first in memory, and the rest in a temporary file."""

    def __init__(self) -> None:
        self._room = _IN_MEMORY

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def keep(self, values: Any) -> Callable[[], Any]:
        """What gives the values back."""
        if values.nbytes <= self._room:
            self._room -= values.nbytes
            copy = np.array(values, order="C")
            return lambda: copy
        if shutil.disk_usage(tempfile.gettempdir()).free < values.nbytes + (1 << 30):
            raise CheckSkippedError("The layers' outputs do not fit on disk; try a smaller input.")
        start, shape, dtype, size = self._file.seek(0, 2), values.shape, values.dtype, values.nbytes
        self._file.write(np.ascontiguousarray(values).data)

        def read() -> Any:
            self._file.seek(start)
            return np.frombuffer(self._file.read(size), dtype).reshape(shape)

        return read


@dataclass(frozen=True)
class Step:
    """One array of a recorded run."""

    name: str
    scope: str
    operation: str | None
    rounding: Rounding
    #: The numbers of the steps that it was made from.
    parents: tuple[int, ...]
    #: None unless it holds floats of its own, unlike a reshaped copy of a parent.
    read: Callable[[], Any] | None = None
    shape: tuple[int, ...] = ()
    #: The sums of its values and of their squares, which no layout changes.
    sums: tuple[float, float] = (0.0, 0.0)
    #: The user's file and line.
    line: tuple[str, int] | None = None
    can_replace: bool = False
    is_whole_layer: bool = False
    is_copy: bool = False
    shortcut: Shortcut | None = None
    #: For one of the function's results, its place among them.
    place: str | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def values(self) -> Any:
        assert self.read
        return self.read()


class _Watcher:
    def __init__(self, side: Side, depth: int, listener: Listener, keeps_inputs: bool) -> None:
        self.depth, self.keeps_inputs, self.cache = depth, keeps_inputs, side.cache
        self.avoids_shortcuts = side.avoids_shortcuts
        self.makers: dict[Hashable, int] = {}
        self._listener, self._count, self._mutes = listener, 0, 0
        self._thread = threading.get_ident()

    @property
    def is_listening(self) -> bool:
        return not self._mutes and threading.get_ident() == self._thread

    @contextmanager
    def muted(self) -> Iterator[None]:
        self._mutes += 1
        try:
            yield
        finally:
            self._mutes -= 1

    def knows(self, key: Hashable) -> bool:
        return key in self.makers

    def rename(self, key: Hashable, new: Hashable) -> None:
        self.makers[new] = self.makers[key]

    def tell(self, computed: Computed) -> Any:
        number, self._count = self._count, self._count + 1
        if number >= _MOST_STEPS:
            raise CheckSkippedError(f"It has over {_MOST_STEPS:,} operations; try a shorter input.")
        with np.errstate(all="ignore"):
            other = self._listener(number, computed)
        self.makers[computed.key] = number
        return other if computed.can_replace else None


def capabilities() -> list[Layers]:
    """What can look into the loaded libraries' models."""
    return [each.layers for each in loaded_libraries() if each.has("layers")]


@dataclass(frozen=True)
class Side:
    """One of two ways to compute the same."""

    name: str
    fn: Function
    #: Calls a function like `fn`, from the model and the arguments as they were.
    call: Callable[[Function], Leaves]
    #: What it gave when it was not watched.
    result: Leaves
    objects: Sequence[Any]
    cache: dict[Hashable, Any] = field(default_factory=dict)
    avoids_shortcuts: bool = False

    def watched(self, watcher: _Watcher) -> Leaves:
        def run(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as stack:
                for each in capabilities():
                    stack.enter_context(each.watching(self.objects, watcher))
                return self.fn(*args, **kwargs)

        return self.call(run)


class Recording:
    """What a side computes when it is left alone."""

    def __init__(self, side: Side, depth: int, store: Store) -> None:
        self.side, self._depth, self._store = side, depth, store
        self.steps: list[Step] = []
        self._watcher = _Watcher(side, depth, self._add, False)
        self.result = side.watched(self._watcher)
        own = [each for each in self.steps if each.read]
        self.is_empty = not own
        #: Whether it can be handed other values on the way.
        self.can_be_led = 2 * sum(each.can_replace for each in own) > len(own)

    def _add(self, number: int, computed: Computed) -> None:
        makers, values = self._watcher.makers, computed.values
        parents = [makers[key] for key in computed.inputs if key in makers]
        if computed.is_whole_layer and len(parents) < len(computed.inputs) and number:
            parents.append(number - 1)
        step = Step(
            *(computed.name, computed.scope, computed.operation, computed.rounding),
            tuple(dict.fromkeys(parents)),
            line=_users_line(),
            can_replace=computed.can_replace,
            is_whole_layer=computed.is_whole_layer,
            shortcut=computed.shortcut,
        )
        if values is not None and values.size:
            step = replace(step, shape=values.shape, sums=_sums(values))
            if any(_holds_the_same(step, self.steps[each]) for each in parents):
                step = replace(step, is_copy=True)
            else:
                step = replace(step, read=self._store.keep(values))
        self.steps.append(step)

    def without_shortcuts(self) -> Recording:
        """What the side would compute if its runtime took no shortcuts."""
        if not any(each.shortcut for each in self.steps):
            return self
        return Recording(replace(self.side, avoids_shortcuts=True), self._depth, self._store)

    def add_result(self, place: str, values: Any, rounding: Rounding) -> int:
        """Add one of the function's results as a last step, and return its number."""
        sums = _sums(values)
        inner = [(n, each) for n, each in enumerate(self.steps) if each.shape and not each.place]
        alike = [
            (abs(each.sums[1] - sums[1]), -number)
            for number, each in inner
            if each.size == values.size and abs(each.sums[1] - sums[1]) <= sums[1] / 50
        ]
        parents = (-min(alike)[1],) if alike else tuple(number for number, _ in inner[-1:])
        step = Step(place, "", None, rounding, parents, lambda: values, values.shape, place=place)
        self.steps.append(step)
        return len(self.steps) - 1

    def again(self, listener: Listener, *, keeps_inputs: bool = False) -> Leaves:
        """Run it once more. The listener hears of the steps that are as they were recorded."""

        def if_same(number: int, computed: Computed) -> Any:
            step = self.steps[number] if number < len(self.steps) else None
            if step is None or step.name != computed.name:  # it has taken another branch
                return None
            is_same = not step.read or getattr(computed.values, "shape", None) == step.shape
            return listener(number, computed) if is_same else None

        return self.side.watched(_Watcher(self.side, self._depth, if_same, keeps_inputs))

    def stretch(
        self, end: int, paired: Collection[int], most: int | None = _LONGEST_STRETCH
    ) -> list[int]:
        """A step, and those before it back to the paired ones, the nearest first."""
        found, seen = [end], {end}
        for number in found:
            for parent in self.steps[number].parents:
                if parent not in seen and parent not in paired and len(found) != most:
                    seen.add(parent)
                    found.append(parent)
        return found

    def before(self, end: int, paired: Collection[int]) -> list[int]:
        """The paired steps at which that stretch begins, the latest first."""
        parents = {each for n in self.stretch(end, paired) for each in self.steps[n].parents}
        return sorted((each for each in parents if each in paired), reverse=True)

    def after(self, start: int, paired: Collection[int]) -> list[int]:
        """The first paired steps that depend on a step."""
        reached, found = {start}, []
        for number in range(start + 1, len(self.steps)):
            if not reached.isdisjoint(self.steps[number].parents):
                found.append(number) if number in paired else reached.add(number)
        return found


def _sums(values: Any) -> tuple[float, float]:
    numbers = plain(values)
    with np.errstate(all="ignore"):
        lost = 0 if numbers is values else np.isnan(values).sum() + 3 * (numbers != values).sum()
        return float(numbers.sum(dtype="f8") + lost), float(np.square(numbers, dtype="f8").sum())


def _holds_the_same(step: Step, other: Step) -> bool:
    scale = math.sqrt(step.size * step.sums[1])
    return (
        bool(other.read or other.is_copy)
        and step.size == other.size
        and abs(step.sums[0] - other.sums[0]) <= 1e-13 * scale
        and math.isclose(step.sums[1], other.sums[1], rel_tol=1e-13)
    )


def _users_line() -> tuple[str, int] | None:
    frame: Any = sys._getframe(1)
    while frame and frame.f_code is not CallUnderTest.run.__code__:
        path = frame.f_code.co_filename
        if is_user_file(path) and not path.startswith("<eval_with_key>"):
            return path, frame.f_lineno
        frame = frame.f_back
    return None
