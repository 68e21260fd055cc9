"""Gathering a step whose parts come from several hooks, and from several libraries."""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from detsdk._contracts.steps import Digests, Part, Step, StepListener
from detsdk._python import thread_basics
from detsdk._python.patches import Wrap
from detsdk._python.wrappers import Function, around
from detsdk._random import lock_state

#: Values with their names, which need not differ.
Named = Iterable[tuple[str, Any]]
#: Adds to a draft what an object, such as a layer, holds after a step.
Reader = Callable[["Draft", Any], None]
NOTHING = Digests((), ())
_MOST_VALUES = 16


class Batch(NamedTuple):
    """One pass through the model, or several that are folded into one."""

    data: Digests = NOTHING
    losses: Digests = NOTHING
    loss: float | None = None

    def followed_by(self, other: Batch) -> Batch:
        """Both passes, in no more room than one takes."""
        numbers = [each for each in (self.loss, other.loss) if each is not None]
        data, losses = _folded(self.data, other.data), _folded(self.losses, other.losses)
        return Batch(data, losses, sum(numbers) if numbers else None)


def _folded(first: Digests, second: Digests) -> Digests:
    values = dict(zip(first.names, first.values))
    for name, value in zip(second.names, second.values):
        values[name] = (
            xxh3_64_intdigest(b"%d %d" % (values[name], value)) if name in values else value
        )
    return Digests(tuple(values), list(values.values()), first.is_on_device or second.is_on_device)


def _unique(named: Named) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in named:
        found[f"{name} {len(found)}" if name in found else name] = value
    return found


class Draft:
    """The step that one thread is taking. Call all but `updated` and `finish` inside `guarded`."""

    def __init__(self, listener: StepListener) -> None:
        self.listener, self.guarded = listener, listener.guarded
        self.is_first = True
        #: Whether a library's own loop is running, which says itself when the step is over.
        self.is_held = False
        #: Whether an optimizer is at work. One that it calls takes no step of its own.
        self.is_updating = False
        self.clear()

    def clear(self, *, keeps_before: bool = False) -> None:
        """Forget what has been gathered."""
        self._earlier = self._last = Batch()
        self._last_gradient: Callable[[], object] = lambda: None
        self._tensors: dict[Part, dict[object, tuple[str, Any]]] = {}
        self._gradients: dict[object, tuple[Digests, float]] = {}
        self._before: Digests | None = self._before if keeps_before else None
        self._unread: dict[tuple[int, Reader], weakref.ref[Any]] = {}
        self._options: dict[str, set[object]] = {}
        self.learning_rate: float | None = None
        self.rank: str | None = None
        #: See `Step.weights`.
        self.arrays: list[Any] = []
        #: How many updates a compiled function has made while the draft was held.
        self.count = 0

    def digests(self, named: Named) -> Digests:
        """The digests of the arrays among these values."""
        values = _unique(named)
        return self.listener.digests_of(values, only_arrays=True) if values else NOTHING

    def batch(self, data: Digests, losses: Sequence[Any], number: Callable[[Any], Any]) -> Batch:
        """A pass with these losses, of which `number` makes floats."""
        total = sum(float(number(each)) for each in losses) if losses else None
        return Batch(data, self.digests(("loss", each) for each in losses), total)

    def add_batch(self, batch: Batch, gradient: object = None) -> None:
        """Take a pass, and one of the gradients that it gave."""
        self._earlier, self._last = self._earlier.followed_by(self._last), batch
        self._last_gradient = (lambda: None) if gradient is None else weakref.ref(gradient)

    def applies(self, gradients: Iterable[object]) -> None:
        """If these come straight from the last pass, the earlier ones, as to validate, are out."""
        last = self._last_gradient()
        if last is not None and any(each is last for each in gradients):
            self._earlier = Batch()

    def add_gradients(self, key: object, named: Named, norm: float) -> None:
        """Take some gradients, in place of any earlier ones with this key."""
        self._gradients[key] = self.digests(named), norm

    def add(self, part: Part, key: object, name: str, value: object) -> None:
        """Take a tensor, which is digested as the step ends."""
        self._tensors.setdefault(part, {})[key] = name, value

    def read_later(self, reader: Reader, values: Iterable[Any]) -> None:
        """Have `reader` take these values as the step ends, if they still live."""
        for each in values:
            self._unread[id(each), reader] = weakref.ref(each)

    def add_before(self, weights: Named) -> None:
        """Take the weights before the update, if they are wanted."""
        if self.is_first and self._before is None:
            self._before = found if (found := self.digests(weights)).names else None

    def add_options(self, owner: str, options: Iterable[tuple[str, object]]) -> None:
        """Take the numbers among the options of some kind of layer or optimizer."""
        for name, value in options:
            if type(value) in (bool, int, float) and not name.startswith("_"):
                self.add_option(f"{owner}.{name}", value)

    def add_option(self, name: str, value: object) -> None:
        """Take one of the values that a hyperparameter has anywhere, so no layer needs a name."""
        self._options.setdefault(name, set()).add(value)

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        """A block in which `is_updating` holds."""
        was, self.is_updating = self.is_updating, True
        try:
            yield
        finally:
            self.is_updating = was

    def updated(self, count: int = 1, inner: Sequence[Batch] = ()) -> None:
        """End the step, unless the draft is held."""
        if self.is_held:
            self.count = max(self.count, count)
        else:
            self.finish(count, inner)

    def finish(self, count: int = 1, inner: Sequence[Batch] = ()) -> None:
        """Report the step, after the others of one compiled call, with what is known of them."""
        for (_, reader), reference in self._unread.items():
            if (value := reference()) is not None:
                self._read(reader, value)
        last = self._step(self._earlier.followed_by(self._last))
        before, options = self._before, self._options
        self.clear()
        self.is_first = False
        for name, values in options.items():
            few = sorted(values, key=repr)[:_MOST_VALUES]
            lock_state.note_fact("setting", name, few if len(few) > 1 else few[0])
        for batch in [*inner, *[Batch()] * (count - 1 - len(inner))]:
            parts: dict[Part, Digests] = {"data": batch.data, "loss": batch.losses}
            numbers = {} if batch.loss is None else {"loss": batch.loss}
            step = Step(parts, numbers, rank=last.rank, weights_before=before, is_inner=True)
            self.listener.on_step(step)
            before = None
        self.listener.on_step(last._replace(weights_before=before))

    def _read(self, reader: Reader, value: object) -> None:
        with self.guarded("a part of each step"):
            reader(self, value)

    def _step(self, batch: Batch) -> Step:
        parts: dict[Part, Digests] = {"data": batch.data, "loss": batch.losses}
        for part, tensors in self._tensors.items():
            with self.guarded(f"the {part}"):
                parts[part] = self.digests(tensors.values())
        numbers = {"loss": batch.loss, "learning_rate": self.learning_rate}
        if found := list(self._gradients.values()):
            parts["gradients"] = Digests(
                tuple(name for each, _ in found for name in each.names),
                [value for each, _ in found for value in each.values],
                any(each.is_on_device for each, _ in found),
            )
            numbers["gradient_norm"] = math.hypot(*(norm for _, norm in found))
        known = {name: number for name, number in numbers.items() if number is not None}
        return Step(parts, known, weights=self.arrays, rank=self.rank)


class Drafts(thread_basics.local):
    """Each thread's draft for one listener."""

    def __init__(self, listener: StepListener) -> None:
        self.current = Draft(listener)

    def around(self, body: Function) -> Wrap:
        """A wrap by which `body(drafts, original, *args, **kwargs)` takes each call."""
        return around(functools.wraps(body)(functools.partial(body, self)))


_shared: weakref.WeakValueDictionary[int, Drafts] = weakref.WeakValueDictionary()


def drafts_for(listener: StepListener) -> Drafts:
    """The drafts that all libraries share, for as long as a hook holds them."""
    return _shared.setdefault(id(listener), Drafts(listener))
