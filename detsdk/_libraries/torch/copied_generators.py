"""Keeping the generator objects that are copied into loader workers from repeating their draws.

The parent decides what becomes of each generator, and each worker carries that out after the
program's own `worker_init_fn`. Generators are matched by their position, which survives pickling
and keeps together those that the program has made equal on purpose.
"""

from __future__ import annotations

import itertools
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from detsdk._libraries.numpy import generators as numpy_generators
from detsdk._libraries.python import generators as python_generators
from detsdk._libraries.torch import generators as torch_generators
from detsdk._python.modules import LazyModule
from detsdk._python.object_graph import names_in, reachable
from detsdk._python.objects import is_users_class
from detsdk._python.patches import NativeTypePatch, Patch
from detsdk._python.wrappers import before
from detsdk._random import lock_state, scopes, unseeded
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator
from detsdk._system import ranks
from detsdk.errors import Message

torch = LazyModule("torch")
_WATCHED_BATCHES, _WATCHED_GENERATORS, _REMEMBERED_GENERATORS = 16, 16, 10_000
_SHARDING_WORDS = ("worker", "rank", "shard")
#: A generator object, and the handle that seeds it.
_Found = tuple[Any, ManagedGenerator]
_SAME_IN_WORKERS, _SAME_IN_EPOCHS, _DRAWN_ONCE = range(3)
_LEFT_ALONE = (
    " The lock leaves it alone, since an iterable dataset may rely on the copies to share out its "
    "samples. Make the generator in __iter__: from the epoch alone where the workers must agree, "
    "and from get_worker_info().seed for noise."
)
_PROBLEMS = (
    "Every loader worker draws the same numbers from its copy of a generator in {}." + _LEFT_ALONE,
    "In every epoch, the loader's workers draw the same numbers from a generator in {}."
    + _LEFT_ALONE,
    "Each loader worker drew from a generator in {} for its first batch only, and got other "
    "numbers than the rest. If they are meant to agree, draw in __init__. If not, seed the "
    "generator in worker_init_fn.",
)


def generators_among(values: Iterable[Any]) -> Iterator[_Found]:
    """Yield the generator objects, without the global ones, which torch seeds itself."""
    numpy_global = numpy_generators.GLOBAL.generator
    shared = vars(random)["_inst"], numpy_global, _core_of(numpy_global), torch.default_generator
    for value in {id(each): each for each in values}.values():
        kind = type(value)
        if any(value is each for each in shared):
            continue
        if numpy_generators.is_generator(value):
            yield value, numpy_generators.Instance("", value)
        elif issubclass(kind, random.Random) and kind.getstate is random.Random.getstate:
            yield value, python_generators.Instance("", value)
        elif issubclass(kind, torch.Generator) and value.device.type == "cpu":
            yield value, torch_generators.Instance("", value)


def _core_of(generator: Any) -> Any:
    """The object that a seed goes to."""
    return getattr(generator, "_bit_generator", generator)


def _made_without_a_seed() -> list[Any]:
    """Return all unseeded generators, also those that a large dataset hides from `reachable`."""
    tracked = unseeded.tracked(random.Random) + unseeded.tracked(torch.Generator)
    return [generator for _, generator in (*tracked, *numpy_generators.seeded_by_lock())]


class _Sighting(NamedTuple):
    generator: object  # kept alive, so that its id is not reused
    position: str
    #: By lock, the counter of its passes, which is in the scope so that snapshots hold it.
    counters: MutableMapping[scopes.ProcessScope, str]


#: By the id of its core, each generator that has not been seeded since a loader copied it.
_sightings: dict[int, _Sighting] = {}
_generators_at: WeakKeyDictionary[scopes.ProcessScope, Counter[str]] = WeakKeyDictionary()


def _count_pass(generator: object, position: str, process: scopes.ProcessScope) -> int:
    """How often workers have been started with this generator where it stands now."""
    seen = _sightings.pop(id(_core_of(generator)), None)
    if seen is None or seen.position != position:
        seen = _Sighting(generator, position, WeakKeyDictionary())
    if process not in seen.counters:
        (known := _generators_at.setdefault(process, Counter()))[position] += 1
        seen.counters[process] = f"copy {position} {known[position]}"
    _sightings[id(_core_of(generator))] = seen
    if len(_sightings) > _REMEMBERED_GENERATORS:
        del _sightings[next(iter(_sightings))]
    return process.count(seen.counters[process])


def counter_of(generator: object) -> tuple[str, str, int] | None:
    """Return where workers last copied a generator, its counter, and how many have stood there."""
    seen, process = _sightings.get(id(_core_of(generator))), scopes.root()
    if seen is None or process is None or process not in seen.counters:
        return None
    return seen.position, seen.counters[process], _generators_at[process][seen.position]


def keep_counter(generator: object | None, position: str, counter: str, count: int) -> None:
    """Take up what `counter_of` returned, since a resumed run may meet them in another order."""
    if (process := scopes.root()) is not None:
        _generators_at.setdefault(process, Counter())[position] = count
        if generator is not None:
            counters = WeakKeyDictionary({process: counter})
            _sightings[id(_core_of(generator))] = _Sighting(generator, position, counters)


def forget_unused() -> None:
    """Let go of the generators that nothing else refers to, which a snapshot would find."""
    alone = _Sighting(object(), "", {})
    for address, seen in list(_sightings.items()):
        if sys.getrefcount(seen.generator) <= sys.getrefcount(alone.generator):
            del _sightings[address]


@before
def _forgetting(generator: object) -> None:
    _sightings.pop(id(generator), None)


def patch_seeding() -> list[Patch]:
    """Watch for seeds: one that leaves a generator where it stands shows in no other way."""
    return [
        Patch(random.Random.__mro__[1], "seed", _forgetting),
        NativeTypePatch(numpy_generators.random().MT19937, "_legacy_seeding", _forgetting),
        NativeTypePatch(torch.Generator, "manual_seed", _forgetting),
    ]


def _holds_librarys_dataset(objects: Sequence[Any]) -> bool:
    """Whether there is a library's iterable dataset, which shuffles and shards by its own rules."""
    iterable = torch.utils.data.IterableDataset
    kinds = {type(each) for each in objects}
    return any(iterable in kind.__mro__ and not is_users_class(kind) for kind in kinds)


def _mentions_sharding(objects: Sequence[Any]) -> bool:
    functions = (each for each in objects if type(each) is FunctionType)
    names = {name.lower() for function in functions for name in names_in(function.__code__)}
    return any(word in name for name in names for word in _SHARDING_WORDS)


class _Plan(NamedTuple):
    """What becomes of the generators that stand at one position."""

    #: Of their new streams. None leaves them alone.
    series: str | None
    #: Whether the first worker's copy goes on as it is, since no other has had its numbers.
    first_keeps: bool = False
    #: Whether an earlier pass has had the same numbers.
    is_stale: bool = False


class CopiedGenerators:
    """The generators of one loader iterator. A spawned worker gets it pickled with the dataset."""

    def __init__(self, iterator: Any, key: Key, *, has_init: bool) -> None:
        self._roots, self._key = [iterator._dataset, iterator._collate_fn], key
        self._workers, self._name = iterator._num_workers, type(iterator._dataset).__name__
        reached, made = reachable(self._roots), _made_without_a_seed()
        is_iterable = isinstance(iterator._dataset, torch.utils.data.IterableDataset)
        self._is_librarys = is_iterable and _holds_librarys_dataset(reached)
        #: Whether the workers may share out the samples by a shuffle that they all repeat.
        self._must_agree = self._is_librarys or (
            is_iterable
            and (self._workers > 1 or ranks.has_peers())
            and (has_init or _mentions_sharding(reached))
        )
        self._found: list[_Found] | None = list(generators_among([*reached, *made]))
        self._plans = self._decide(self._found, {id(each) for each in made})
        #: The copies, in the worker that has them.
        self.in_worker: list[_Found] = []
        self._has_problem: Any = ()
        if self._found:  # only a worker can tell, and only the parent should warn
            from multiprocessing.sharedctypes import RawArray

            self._has_problem = RawArray("b", len(_PROBLEMS))

    def _decide(self, found: Iterable[_Found], made: set[int]) -> dict[str, _Plan]:
        process, plans = scopes.root(), {}
        assert process is not None
        groups: dict[str, list[Any]] = {}
        for generator, handle in found:
            groups.setdefault(handle.position(), []).append(generator)
        for position, group in groups.items():
            is_unseeded = any(id(each) in made for each in group)
            if is_unseeded and self._workers > 1 and not self._must_agree:
                plans[position] = _Plan(Key.of(str(self._key), position).series)
                continue
            # Free of the lock's seed and the rank: the program's own seed decides alone.
            passes = max(_count_pass(each, position, process) for each in group)
            series = Key.of("copy", position, passes).series
            if not self._must_agree:
                plans[position] = _Plan(series, first_keeps=not passes)
            elif is_unseeded and not self._is_librarys:
                plans[position] = _Plan(series if passes else None)
            else:
                plans[position] = _Plan(None, is_stale=passes > 0)
        return plans

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_found": None}

    def separate(self, worker: int, initialize: Callable[[], object]) -> None:
        """Call `initialize` in a worker, then reseed the copies that it has left as they were."""
        found = self._found if self._found is not None else self._find_again()
        self.in_worker = found
        positions = [handle.position() for _, handle in found]
        for generator, _ in found:
            _sightings[id(_core_of(generator))] = _Sighting(generator, "", {})
        initialize()
        copies = [
            (generator, handle, self._plans[position])
            for (generator, handle), position in zip(found, positions)
            if position in self._plans and not _was_seeded(generator)
            if handle.position() == position
        ]
        for generator, handle, plan in copies:
            if plan.series and not (plan.first_keeps and worker == 0):
                handle.reseed(Key(plan.series, 0 if self._must_agree else worker))
                _sightings[id(_core_of(generator))] = _Sighting(generator, "", {})
        if copies and self._has_problem:
            self._watch(copies[:_WATCHED_GENERATORS])

    def _find_again(self) -> list[_Found]:
        """Return a spawned worker's generators: unpickled, or made anew by an import."""
        made = _made_without_a_seed()
        found = list(generators_among([*reachable(self._roots), *made]))
        own = {id(each) for each in made}
        for generator, handle in found:
            if id(generator) not in own and not self._must_agree:
                position = handle.position()  # the parent's may have moved on since its import
                self._plans.setdefault(position, _Plan(Key.of(str(self._key), position).series))
        return found

    def _watch(self, copies: Sequence[tuple[Any, ManagedGenerator, _Plan]]) -> None:
        """Look at the first batches for what reseeding cannot mend, or should not have touched."""
        positions = [handle.position() for _, handle, _ in copies]
        drawn_in: list[list[int]] = [[] for _ in copies]
        batches = itertools.count()

        def note(batch: int) -> None:
            for number, (generator, handle, plan) in enumerate(copies):
                if (position := handle.position()) != positions[number]:
                    positions[number] = position
                    drawn_in[number].append(batch)
                if drawn_in[number] and not _was_seeded(generator):
                    for problem in self._problems(plan, drawn_in[number], batch):
                        self._has_problem[problem] = 1

        def watched(fetcher: Any) -> Any:
            fetch = fetcher.fetch

            def watched_fetch(indices: Any) -> Any:
                samples = fetch(indices)
                if (batch := next(batches)) < _WATCHED_BATCHES:
                    note(batch)
                return samples

            fetcher.fetch, kinds.create_fetcher = watched_fetch, create
            return fetcher

        kinds = torch.utils.data._DatasetKind
        create = kinds.create_fetcher
        kinds.create_fetcher = lambda *args: watched(create(*args))

    def _problems(self, plan: _Plan, drawn_in: list[int], batch: int) -> Iterator[int]:
        if plan.is_stale:
            yield _SAME_IN_EPOCHS
        # Draws for the first batch alone are the shuffle that the workers share.
        if self._workers > 1 and self._must_agree and drawn_in != [0]:
            yield _SAME_IN_WORKERS
        is_quiet = drawn_in == [0] and batch == _WATCHED_BATCHES - 1
        if self._workers > 1 and not self._must_agree and is_quiet:
            yield _DRAWN_ONCE

    def report_problems(self) -> None:
        """Report what the workers have found. The parent calls it after each batch."""
        self._found = None  # the workers have theirs, and the parent should keep none alive
        for message, is_found in zip(_PROBLEMS, self._has_problem):
            if is_found:
                text = message.format(self._name)
                lock_state.report_problem(Message(text, code="generator-copied"))


def _was_seeded(generator: object) -> bool:
    return id(_core_of(generator)) not in _sightings
