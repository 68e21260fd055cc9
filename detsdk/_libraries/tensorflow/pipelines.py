"""What a `tf.data` pipeline draws from, and the state of that outside TensorFlow's iterators."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._libraries import by_name
from detsdk._libraries.tensorflow import caches, eager, sources, stateless
from detsdk._python.modules import LazyModule, is_loaded, loaded
from detsdk._python.objects import instances_of
from detsdk._random import lock_state, scopes, state_codec
from detsdk._random.managed import ManagedGenerator
from detsdk.errors import UnsavableError

tf = LazyModule("tensorflow")
_ATTRIBUTE = "_detsdk_pipeline"
_TRANSPARENT = ("_SkipDataset", "_PrefetchDataset", "_OptionsDataset")
_CHANGING = ("AssignVariableOp", "AssignAddVariableOp", "RngReadAndSkip", "RngSkip")
#: A generator's state is a few integers.
_LARGEST_STATE = 4


def bare(dataset: Any) -> Any:
    return vars(dataset).get("_dataset", dataset)  # a version 1 wrapper


def _captured(function: Any, dtype: Any) -> list[Any]:
    return [each for each in function.captured_inputs if each.dtype == dtype]


def _own_inputs(dataset: Any) -> list[Any]:
    try:
        return list(dataset._inputs() or ())
    except (NotImplementedError, AttributeError):  # a subclass that never had to tell
        return []


def _inputs(dataset: Any) -> list[Any]:
    """Its inputs, and the datasets that its functions use."""
    functions = (each.function for each in dataset._functions())
    if not (used := {id(each) for f in functions for each in _captured(f, tf.variant)}):
        return _own_inputs(dataset)
    others = instances_of(loaded("tensorflow.python.data.ops.dataset_ops").DatasetV2)
    return [
        *_own_inputs(dataset),
        *(d for d in others if id(vars(d).get("_variant_tensor_attr")) in used),
    ]


class Pipeline:
    """The parts of a dataset that matter to a resume."""

    def __init__(self, dataset: Any) -> None:
        self.sources: list[sources.Source] = []
        #: Those of them that are read only until a cache is full, and how far a pass fills that.
        self.cached: dict[sources.Source, caches.Reach] = {}
        #: The caches in memory that a pass fills, and behind which all its outside state lies.
        self._caches: weakref.WeakSet[Any] = weakref.WeakSet()
        #: The kinds of its datasets.
        self.kinds: list[str] = []
        #: The handles and types of the variables that it keeps a generator's state in.
        self._variables: list[tuple[Any, Any]] = []
        self._operations: set[str] = set()
        self._walk(dataset)
        #: What keeps the history of its passes, which derived pipelines share through the sources.
        self.histories: Sequence[sources.History] = self.sources or [sources.History()]
        self.calls_python = any("PyFunc" in each for each in self._operations)
        self.draws = bool(self.sources) or any(map(stateless.is_drawing, self._operations))
        self.is_stateful = self.calls_python or bool(self._variables)
        self.is_random = self.draws or self.is_stateful
        #: How many elements a `skip()` at its end leaves out.
        self.skipped = sum(max(0, int(each._count)) for each in _ends(dataset) if _is_skip(each))
        self.shape = [each for each in self.kinds if each not in _TRANSPARENT]
        #: Whether prefetching runs into the end of a `repeat(n)`, which takes seeds once more.
        self.draws_at_end = (
            bool(self.sources)
            and "_RepeatDataset" in self.kinds
            and "_AssertCardinalityDataset" not in self.kinds  # another read may raise
            and _prefetches(dataset)
        )

    def _walk(self, dataset: Any) -> None:
        # With each dataset: how much of it is read, and the cache that it fills, with how far.
        waiting: list[tuple[Any, caches.Reach, Any, caches.Reach]]
        waiting, seen = [(dataset, caches.Reach.ALL, None, caches.Reach.ALL)], set()
        stateful_below = []
        while waiting:
            dataset, reach, cache, filled = waiting.pop()
            if id(dataset := bare(dataset)) in seen:
                continue
            seen.add(id(dataset))
            self.kinds.append(type(dataset).__name__)
            if source := vars(dataset).get(sources.ATTRIBUTE):
                self.sources.append(source)
                self.cached.update({} if cache is None else {source: filled})
            for wrapper in dataset._functions():
                if self._add_function(wrapper.function, source):
                    stateful_below.append(cache if filled is caches.Reach.ALL else None)
            if caches.is_cache(dataset) and (cache is None or filled is not caches.Reach.ALL):
                cache, filled = dataset, reach
            reach = caches.reach_below(dataset, reach)
            waiting += [(each, reach, cache, filled) for each in _inputs(dataset)]
        if all(each is not None for each in stateful_below):
            self._caches.update(filter(caches.is_in_memory, stateful_below))

    def note_filled(self, before: dict[str, Any] | None) -> None:
        """Note the end of a pass, which began with this state outside."""
        new = [each for each in self._caches if not caches.is_noted(each)]
        if new and before and (after := self.outside()):
            caches.note_filled(new, before, after)

    def _add_function(self, function: Any, source: sources.Source | None) -> bool:
        """Return whether it can draw from a generator outside the pipeline."""
        known = len(self._variables)
        self._operations |= (kinds := stateless.kinds_in(function.graph))
        calls_python = any("PyFunc" in each for each in kinds)
        if isinstance(source, sources.Counted) or kinds.isdisjoint(_CHANGING):
            return calls_python
        variable_ops = loaded("tensorflow.python.ops.resource_variable_ops")
        for handle in _captured(function, tf.resource):
            for held in variable_ops.get_eager_safe_handle_data(handle).shape_and_type[:1]:
                dtype, size = tf.as_dtype(held.dtype), tf.TensorShape(held.shape).num_elements()
                if dtype.is_integer and size and size <= _LARGEST_STATE:
                    self._variables.append((handle, dtype))
        return calls_python or len(self._variables) > known

    def outside(self) -> dict[str, Any] | None:
        """Return the state of the generators that its functions share with the program."""
        if not self.is_stateful:
            return None
        read = tf.raw_ops.ReadVariableOp
        values = [read(resource=handle, dtype=dtype).numpy() for handle, dtype in self._variables]
        return {
            "variables": state_codec.encode(values),
            **(_python_state() if self.calls_python else {}),
        }

    def set_outside(self, state: dict[str, Any] | None) -> None:
        if state is None:
            return
        for (handle, _), value in zip(self._variables, state_codec.decode(state["variables"])):
            tf.raw_ops.AssignVariableOp(resource=handle, value=tf.constant(value))
        if "generators" in state:
            _set_python_state(state)


def _is_skip(dataset: Any) -> bool:
    return type(dataset).__name__ == "_SkipDataset"


def _ends(dataset: Any) -> Iterator[Any]:
    """The dataset and its inputs, down to the first that does more than skip and prefetch."""
    while type(dataset := bare(dataset)).__name__ in _TRANSPARENT:
        yield dataset
        dataset = dataset._input_dataset
    yield dataset


def _prefetches(dataset: Any) -> bool:
    """Whether a thread reads ahead of the program, as one does by default."""
    options = dataset.options()
    tuning = options.experimental_optimization
    switches = options.autotune.enabled, tuning.inject_prefetch, tuning.apply_default_optimizations
    asked_for = [each for each in _ends(dataset) if type(each).__name__ == "_PrefetchDataset"]
    return any(int(each._buffer_size) for each in asked_for) if asked_for else False not in switches


def without_skip(dataset: Any) -> Any:
    *_, inner = _ends(dataset)
    return inner.with_options(dataset.options())


def of(dataset: Any) -> Pipeline:
    """Return a dataset's pipeline, which is worked out once."""
    if _ATTRIBUTE not in vars(dataset):
        vars(dataset)[_ATTRIBUTE] = Pipeline(dataset)
    found: Pipeline = vars(dataset)[_ATTRIBUTE]
    return found


def _python_generators() -> Iterator[ManagedGenerator]:
    known = {**lock_state.generators, **{n: e.handle for n, e in lock_state.registered.items()}}
    yield from (each for name, each in known.items() if name not in by_name())
    for name in "python", "numpy", "torch":
        if name in known:
            yield known[name]
    for name in ("python", "numpy") if is_loaded("numpy.random") else ():
        generators = by_name()[name].generators
        for key, generator in generators.unseeded_generators():
            if handle := generators.as_managed(generator, f"unseeded {key}"):
                yield handle


def _python_state() -> dict[str, Any]:
    process, states = scopes.root(), {}
    for handle in _python_generators():
        try:
            states[handle.name] = handle.dump()
        except UnsavableError:  # the snapshot names it
            continue
    threads = dict(process.foreign_threads) if process else {}
    op_seeds = None if eager.context()._seed is None else eager.context()._rng.getstate()
    return {
        "generators": states,
        "threads": {name: each.get_counts() for name, each in threads.items()},
        "op seeds": state_codec.encode(op_seeds),
    }


def _set_python_state(state: dict[str, Any]) -> None:
    for handle in _python_generators():
        if handle.name in state["generators"]:
            handle.load(state["generators"][handle.name])
    if process := scopes.root():
        for name in {*process.foreign_threads, *state["threads"]}:
            process.foreign_thread(name).set_counts(state["threads"].get(name, {}))
    if state["op seeds"] is not None:
        eager.context()._rng.setstate(state_codec.decode(state["op seeds"]))
