"""Running TensorFlow's models in other ways."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from detsdk._contracts.model import (
    BackendPair,
    Function,
    InputSpec,
    LoadedModel,
    Model,
    Signature,
    Work,
    feed_for,
)
from detsdk._python import trees
from detsdk._python.modules import loaded
from detsdk._python.wrappers import temporarily, within
from detsdk.errors import UsageError

tf = loaded("tensorflow")


def _as_tensor(value: Any) -> Any:
    return tf.convert_to_tensor(value) if isinstance(value, np.ndarray) else value


def _running(fn: Function, *, eagerly: bool) -> Function:
    switch = tf.config.functions_run_eagerly, tf.config.run_functions_eagerly
    return within(lambda: temporarily(*switch, eagerly), fn)


def _as_graph(fn: Function, *, jit_compile: bool) -> Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        # Arrays go in as arguments, or the graph would be folded into a constant.
        traced = tf.function(lambda a, k: fn(*a, **k), jit_compile=jit_compile)
        return traced(*trees.replaced((args, kwargs), _as_tensor))

    return _running(run, eagerly=False)


def _spec(name: str, spec: Any) -> InputSpec:
    return InputSpec(name, () if spec.shape.rank is None else tuple(spec.shape), spec.dtype.name)


def _are_numbered(names: Iterable[str]) -> bool:
    """Whether the alphabet's order is that of an exporter's numbers, as in x, x_1 and x_2."""
    names = list(names)
    stems = {re.sub(r"(_\d+)+$", "", name) for name in names}
    return len(stems) == 1 and names == sorted(names, key=len)


def _declared(args: Any, kwargs: Mapping[str, Any], names: Sequence[str]) -> Signature:
    """The signature of a graph with these TensorSpecs, of which `names` are the positional ones."""
    structure = tuple(args), dict(kwargs)
    flat = tf.nest.flatten(structure)
    if not all(isinstance(each, tf.TensorSpec) for each in flat):
        return Signature()
    own = [*names[: len(args)], *sorted(kwargs)]
    if len(own) != len(flat):
        own = [each.name or f"input {number}" for number, each in enumerate(flat, 1)]
    return Signature(
        list(map(_spec, own, flat)),
        not kwargs or _are_numbered(own),
        lambda values: tf.nest.pack_sequence_as(structure, list(values)),
    )


class _Saved:
    def __init__(self, model: Any, path: Path | None = None) -> None:
        self._path, self.model, self.__name__ = path, model, "The SavedModel"
        signatures = dict(model.signatures)
        if not signatures:
            message = f"{path or self.__name__} has no signature. Call it in a function instead."
            raise UsageError(message, code="bad-model")
        self.signature = signatures.get("serving_default") or signatures[min(signatures)]
        self.specs = dict(sorted(self.signature.structured_input_signature[1].items()))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        feed = feed_for(list(self.specs), args, kwargs)
        outputs = self.signature(**{name: _as_tensor(each) for name, each in feed.items()})
        return dict(sorted(outputs.items()))  # their own order is that of a hash table

    def __reduce__(self) -> tuple[Any, ...]:
        if self._path is None:
            raise TypeError("a loaded SavedModel does not know its folder")
        return _read, (self._path,)


def _read(path: Path) -> _Saved:
    return _Saved(tf.saved_model.load(str(path)), path)


class TensorFlowModel(Model):
    """The models of TensorFlow."""

    def as_function(self, value: Any) -> Function | None:
        is_loaded = type(value).__module__.startswith("tensorflow.") and not callable(value)
        return _Saved(value) if is_loaded and hasattr(value, "signatures") else None

    def load(self, path: Path, weights: Path | None) -> LoadedModel:
        model = _read(path)
        if any(spec.shape.rank is None for spec in model.specs.values()):
            return LoadedModel(model, None)
        return LoadedModel(model, [_spec(*each) for each in model.specs.items()])

    def signature(self, fn: Function) -> Signature | None:
        if type(fn) is _Saved:
            return _declared((), fn.specs, ())
        if not type(fn).__module__.startswith("tensorflow."):
            return None
        if specs := getattr(fn, "structured_input_signature", None):  # a concrete function
            return _declared(specs[0], specs[1], ())
        if not hasattr(fn, "get_concrete_function"):
            return None
        parameters = inspect.signature(fn.python_function)  # type: ignore[attr-defined]
        if specs := getattr(fn, "input_signature", None):
            kinds = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
            names = [name for name, each in parameters.parameters.items() if each.kind not in kinds]
            return _declared(specs, {}, names)
        return Signature(parameters=parameters)

    def as_input(self, model: Any, array: Any, dtype: str) -> Any:
        tensor = tf.convert_to_tensor(array)
        return tf.cast(tensor, dtype) if dtype == "bfloat16" else tensor

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        yield from (each.dtype.name for each in objects if issubclass(type(each), tf.Variable))
        has_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
        if has_tf32 and tf.config.get_visible_devices("GPU"):
            yield "tf32"

    def backends(self, work: Work) -> Iterator[BackendPair]:
        eager = _running(work.fn, eagerly=True)
        # A graph that was traced or loaded before has no eager form.
        kinds = {base.__name__ for each in work.objects for base in type(each).__mro__}
        has_eager = kinds.isdisjoint(("ConcreteFunction", "RestoredFunction"))
        plain = "eager" if has_eager else "graph"
        if has_eager:
            if "Function" in kinds:  # with the user's own options
                is_predict = getattr(work.fn, "__name__", "") == "predict"
                is_one = is_predict or hasattr(work.fn, "get_concrete_function")
                yield BackendPair(("its own tf.function", plain), work.fn, eager, lambda: is_one)
            graph = _as_graph(work.fn, jit_compile=False)
            yield BackendPair(("graph", plain), graph, eager, lambda: True)
        yield BackendPair(("XLA", plain), _as_graph(work.fn, jit_compile=True), eager, lambda: True)
        is_on = import_module("tensorflow.python.util._pywrap_util_port").IsMklEnabled()
        other = work.in_child({"TF_ENABLE_ONEDNN_OPTS": str(int(not is_on))})
        yield BackendPair(("oneDNN", "Eigen"), *((work.fn, other) if is_on else (other, work.fn)))
