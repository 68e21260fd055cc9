"""What a `tf.data` pipeline draws from, and the state of that outside TensorFlow's iterators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._libraries import by_name
from detsdk._libraries.tensorflow import eager, sources, stateless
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
        #: Those of them that are read only until a cache is full.
        self.cached: list[sources.Source] = []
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

    def _walk(self, dataset: Any) -> None:
        waiting, seen = [(dataset, False)], set()
        while waiting:
            dataset, is_cached = waiting.pop()
            if id(dataset := bare(dataset)) in seen:
                continue
            seen.add(id(dataset))
            self.kinds.append(type(dataset).__name__)
            if source := vars(dataset).get(sources.ATTRIBUTE):
                self.sources.append(source)
                self.cached += [source] * is_cached
            for wrapper in dataset._functions():
                self._add_function(wrapper.function, source)
            is_cached |= self.kinds[-1].endswith("CacheDataset")
            waiting += [(each, is_cached) for each in _inputs(dataset)]

    def _add_function(self, function: Any, source: sources.Source | None) -> None:
        self._operations |= (kinds := stateless.kinds_in(function.graph))
        if isinstance(source, sources.Counted) or kinds.isdisjoint(_CHANGING):
            return
        variable_ops = loaded("tensorflow.python.ops.resource_variable_ops")
        for handle in _captured(function, tf.resource):
            for held in variable_ops.get_eager_safe_handle_data(handle).shape_and_type[:1]:
                dtype, size = tf.as_dtype(held.dtype), tf.TensorShape(held.shape).num_elements()
                if dtype.is_integer and size and size <= _LARGEST_STATE:
                    self._variables.append((handle, dtype))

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
