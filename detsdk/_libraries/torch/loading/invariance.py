"""Draws that follow the batch, and not the process that happens to load it."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from detsdk._libraries.numpy import generators as numpy_generators
from detsdk._libraries.torch.loading import streams
from detsdk._libraries.torch.loading.streams import Streams
from detsdk._python.modules import LazyModule
from detsdk._random import lock_state, scopes
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator
from detsdk._system import ranks
from detsdk.errors import Message

torch = LazyModule("torch")
_ITERABLE = Message(
    "worker_invariant cannot cover {}: an iterable dataset decides itself which worker gets which "
    "sample, so its batches depend on num_workers. Use a map-style dataset, or keep the count.",
    code="depends-on-workers",
)


def is_on() -> bool:
    return bool(lock_state.settings and lock_state.settings.worker_invariant)


def covers(loader: Any) -> bool:
    """Return whether a loader's batches are to be the same with any number of workers."""
    return is_on() and not streams.is_iterable(loader.dataset)


def say_if_uncovered(loader: Any) -> None:
    if is_on() and loader.num_workers and not covers(loader):
        lock_state.warn_or_raise(_ITERABLE.format(type(loader.dataset).__name__))


def draw_seed(loader: Any) -> int:
    """Draw as torch does for a new iterator."""
    return int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator).item())


class Task(NamedTuple):
    """A batch's indices with its key, as they go to whichever process loads it."""

    indices: Any
    key: Key
    #: Where the dataset's generators stood as the pass began, so that their own seeds count.
    positions: dict[str, str]


def _move(generator: Any, handle: ManagedGenerator, key: Key) -> None:
    """Put a generator on a key's stream. A seed would make it look as if the program gave it."""
    if isinstance(generator, random.Random):
        generator.setstate(random.Random(key.seed128("python")).getstate())
    elif isinstance(handle, numpy_generators.Instance):
        fresh = type(getattr(generator, "_bit_generator", generator))(key.seed128("numpy")).state
        is_legacy = isinstance(generator, numpy_generators.random().RandomState)
        children = key.seed32("children") >> 1  # so that what it spawns follows the key too
        handle.set_state(({**fresh, "has_gauss": 0} if is_legacy else fresh, children))
    else:
        generator.set_state(torch.Generator().manual_seed(key.seed32("torch")).get_state())


def _seeded(key: Key, function: Callable[..., Any], *args: Any) -> Any:
    for _, handle in streams.global_generators().values():
        handle.reseed(key)
    return scopes.run_in(scopes.Scope(str(key), key), function, args, {})


def _undone(own: Streams, function: Callable[..., Any], *args: Any) -> Any:
    before = own.read()
    del before[streams.COUNTERS]
    try:
        return function(*args)
    finally:
        own.put(before)


def fetch(own: Streams, load: Callable[[Any], Any], task: Any) -> Any:
    """Load a batch, from streams of its own if it is a `Task`."""
    if type(task) is not Task:
        return load(task)
    if "opencv" in lock_state.generators:  # which cannot be put back
        lock_state.generators["opencv"].reseed(task.key)
    for name, (generator, handle) in own.kept.items():
        if name.startswith("dataset"):
            _move(generator, handle, Key.of(str(task.key), task.positions.get(name, name)))
    return _seeded(task.key, load, task.indices)


def fetch_here(own: Streams, load: Callable[[Any], Any], task: Any) -> Any:
    """Do so in the program's process, whose generators a worker would not have moved."""
    return _undone(own, fetch, own, load, task)


class Keys:
    """The keys of one pass."""

    def __init__(self, own: Streams) -> None:
        kept = own.kept.items()
        self._positions = {n: h.position() for n, (_, h) in kept if n.startswith("dataset")}
        self._seed = ""

    def follow(self, seed: int) -> None:
        """Take the seed that the loader has drawn for this pass, and none that it loads later."""
        self._seed = self._seed or str(seed)

    def task(self, number: int, indices: Any) -> Task:
        return Task(
            indices, Key.of("batch", self._seed, ranks.label(), number=number), self._positions
        )

    def sample(self, number: int, function: Callable[..., Any], *args: Any) -> Any:
        """Run a step of the sampler, which workers run early. Ranks that agree go on agreeing."""
        key = Key.of("sampler", self._seed, number=number)
        return _undone(Streams({}), _seeded, key, function, *args)


class OneAhead:
    """A sampler that is started once and run to its end, as it is when there are workers."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        source = iter(self._sampler)
        held = list(itertools.islice(source, 1))
        while held:
            # A sampler may fill one list again and again.
            indices = list(held[0]) if type(held[0]) is list else held[0]
            held = list(itertools.islice(source, 1))
            yield indices
