"""The generators that a loader can draw from, read cheaply enough to do so at every batch."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import pickle
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from detsdk._libraries.numpy import generators as numpy_generators
from detsdk._libraries.python import generators as python_generators
from detsdk._libraries.torch import generators as torch_generators
from detsdk._libraries.torch.copied_generators import counter_of, generators_among, keep_counter
from detsdk._python.modules import LazyModule
from detsdk._python.object_graph import reachable
from detsdk._python.objects import instance_dict, is_users_class
from detsdk._random import lock_state, scopes
from detsdk._random.managed import ManagedGenerator
from detsdk.errors import UnsavableError

torch = LazyModule("torch")
#: By a stream's name: a mark that changes whenever it moves, and its state.
States = dict[str, tuple[Any, Any]]
#: A generator object, and the handle that seeds it.
Found = dict[str, tuple[Any, ManagedGenerator]]
COUNTERS = "counters"
_GENERATOR_REQUESTS = ("numpy ", "random ", "torch ")
_HEADER = object.__basicsize__


def _memory(value: object) -> Any:
    size = type(value).__basicsize__ - _HEADER
    return (ctypes.c_char * size).from_address(id(value) + _HEADER)


def _marker(generator: Any) -> Callable[[], object] | None:
    """Return what tells whether a generator has moved, in a twentieth of the time of its state."""
    if isinstance(generator, random.Random):
        words = _memory(generator)
        return lambda: (words.raw, vars(generator).get("gauss_next"))
    bits = getattr(generator, "_bit_generator", generator)
    if type(bits).__module__.startswith("numpy.random."):  # these hold their state inline
        outer, inner = _memory(generator), _memory(bits)
        return lambda: (outer.raw, inner.raw, id(bits))
    return None


class _Stream:
    def __init__(self, generator: Any, handle: ManagedGenerator) -> None:
        self.generator, self.handle, self._mark = generator, handle, _marker(generator)
        self._is_torchs = isinstance(handle, torch_generators.Instance)
        self._last: tuple[Any, Any] = None, None

    def read(self) -> tuple[Any, Any]:
        if self._mark is None:
            state = self.handle.get_state()
            return state if self._is_torchs else pickle.dumps(state), (state, None)
        if (mark := self._mark()) != self._last[0]:
            self._last = mark, (self.handle.get_state(), self.handle.is_user_seeded())
        return self._last

    def marker(self) -> Callable[[], object]:
        return self._mark or (self.handle.get_state if self._is_torchs else lambda: self.read()[0])

    def put(self, saved: Any) -> None:
        state, is_user_seeded = saved
        self.handle.set_state(state)
        if is_user_seeded is not None:
            self.handle.set_user_seeded(is_user_seeded)


class _Counters:
    """Those from which a generator that is made without a seed gets one."""

    def __init__(self, scope: scopes.Scope) -> None:
        self._scope, self._requests = scope, list[str]()
        self._seen: tuple[object, int] = None, 0

    def read(self) -> tuple[Any, Any]:
        counters = self._scope._counters
        if self._seen[0] is not counters or self._seen[1] != len(counters):
            self._requests = [each for each in [*counters] if each.startswith(_GENERATOR_REQUESTS)]
            self._seen = counters, len(counters)
        counts = {request: counters[request].peek() for request in self._requests}
        return counts, counts

    def marker(self) -> Callable[[], object]:
        return lambda: self.read()[0]

    def put(self, saved: dict[str, int]) -> None:
        counts = self._scope.get_counts().items()
        others = {name: count for name, count in counts if not name.startswith(_GENERATOR_REQUESTS)}
        self._scope.set_counts({**others, **saved})


def global_generators() -> Found:
    """Return the global and registered generators that a dataset's code may use."""
    default = torch.default_generator
    found: Found = {
        "python": (python_generators.SHARED, python_generators.GLOBAL),
        "numpy": (numpy_generators.GLOBAL.generator, numpy_generators.GLOBAL),
        "torch": (default, torch_generators.Instance("torch", default)),
    }
    for name, entry in list(lock_state.registered.items()):
        with contextlib.suppress(UnsavableError):  # a snapshot names it
            entry.handle.get_state()
            found[name] = entry.generator, entry.handle
    if "numba" in lock_state.generators:
        found["numba"] = None, lock_state.generators["numba"]
    return found


def _named(owner: str, values: Iterable[Any]) -> Found:
    found: Found = {}
    numbers = Counter[str]()
    for generator, handle in generators_among(values):
        kind = type(generator).__name__
        numbers[kind] += 1
        found[f"{owner} {kind} {numbers[kind]}"] = generator, handle
    return found


def kept_by_dataset(dataset: Any, collate: Any) -> Found:
    """Return the generator objects of a dataset and its `collate_fn`."""
    is_torchs = collate is torch.utils.data.default_collate
    return _named("dataset", reachable([dataset] if is_torchs else [dataset, collate]))


def samplers_of(loader: Any) -> list[Any]:
    """Return a loader's sampler of batches, and those that it wraps."""
    chain = [loader._index_sampler]
    for each in chain:
        inner = map((instance_dict(each) or {}).get, ("batch_sampler", "sampler"))
        chain += [new for new in inner if new is not None and all(new is not old for old in chain)]
    return chain


def kept_by_samplers(loader: Any) -> Found:
    """Return a loader's own generator and those of its samplers."""
    values = [v for each in samplers_of(loader) for v in (instance_dict(each) or {}).values()]
    return {**_named("loader", [loader.generator]), **_named("sampler", values)}


class Streams:
    """The global generators, the counters of the caller's scope, and some generator objects."""

    def __init__(self, kept: Found) -> None:
        process = scopes.root() or scopes.ProcessScope("")  # a worker may be left unlocked
        self.kept, self._scopes = kept, {"scope": scopes.current(process), "process": process}
        found = {**global_generators(), **kept}
        self._streams: dict[str, Any] = {name: _Stream(*each) for name, each in found.items()}
        self._streams[COUNTERS] = _Counters(self._scopes["scope"])
        self._markers = [(name, each.marker()) for name, each in self._streams.items()]

    def read(self) -> States:
        return {name: stream.read() for name, stream in self._streams.items()}

    def marks(self) -> dict[str, Any]:
        return {name: mark() for name, mark in self._markers}

    def read_moved(self, marks: dict[str, Any]) -> States:
        """Read those that have moved since they had these marks."""
        return {n: self._streams[n].read() for n, mark in self._markers if mark() != marks.get(n)}

    def read_kept(self) -> States:
        return unmarked({name: self._streams[name].read() for name in self.kept})

    def counters_of_copies(self) -> dict[str, tuple[str, str, int]]:
        """Return what tells workers' copies of the seeded generators apart from epoch to epoch."""
        seeded = {n: each for n, (each, handle) in self.kept.items() if handle.is_user_seeded()}
        return {name: counter for name, each in seeded.items() if (counter := counter_of(each))}

    def keep_counters(self, saved: dict[str, tuple[str, str, int]]) -> None:
        for name, counter in saved.items():
            keep_counter(self.kept[name][0] if name in self.kept else None, *counter)

    def read_all(self) -> States:
        """Also read the counters from which workers get their keys."""
        counts = {name: (None, scope.get_counts()) for name, scope in self._scopes.items()}
        return {**self.read(), **counts}

    def put(self, states: States) -> None:
        for name, (_, state) in states.items():
            if name in self._streams:
                self._streams[name].put(state)
            elif name in self._scopes:
                self._scopes[name].set_counts(state)

    @contextlib.contextmanager
    def aside(self, states: States) -> Iterator[None]:
        """Draw from `states` meanwhile, which are updated, and leave the program's as they are."""
        programs = self.read_all()
        try:
            self.put(states)
            yield
        finally:
            states.update(self.read_all())
            self.put(programs)


def moved(before: States, after: States) -> list[str]:
    """Return the names of the streams that differ."""
    return [name for name, (mark, _) in after.items() if mark != before.get(name, (None,))[0]]


def unmarked(states: States) -> States:
    """Return states as they are sent or stored, without the marks, which hold addresses."""
    return {name: (None, state) for name, (_, state) in states.items()}


def is_iterable(dataset: object) -> bool:
    return isinstance(dataset, torch.utils.data.IterableDataset)


def numbers_in(value: object, word: str = "") -> dict[str, int]:
    """Return the integer attributes with a word in their name: objects count epochs in these."""
    items = (instance_dict(value) or {}).items()
    return {name: each for name, each in items if type(each) is int and word in name.lower()}


def numbers_of_dataset(dataset: object) -> dict[str, int]:
    return numbers_in(dataset, "" if is_iterable(dataset) else "epoch")


def own_state(value: Any) -> Any:
    """Return the `state_dict()` of a dataset or an iterator of the program's, or else None.

    A library's, inherited or not, may leave something out, as `datasets` does its shuffle buffer.
    """
    owner = next((each for each in type(value).__mro__ if "state_dict" in vars(each)), None)
    if not (owner and hasattr(type(value), "load_state_dict") and is_users_class(owner)):
        return None
    try:
        return pickle.loads(pickle.dumps(value.state_dict()))  # far quicker than a deep copy
    except Exception:  # noqa: BLE001  # the program has not asked; the dataset is read again instead
        return None


def put_own_state(value: Any, state: Any) -> None:
    if state is not None:
        value.load_state_dict(copy.deepcopy(state))
