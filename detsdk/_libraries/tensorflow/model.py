"""Running TensorFlow's models in other ways."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from detsdk._contracts.model import BackendPair, Function, InputSpec, LoadedModel, Model, Work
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


class _Saved:
    def __init__(self, path: Path) -> None:
        self._path, self.model = path, tf.saved_model.load(str(path))
        signatures = dict(self.model.signatures)
        if not signatures:
            raise UsageError(
                f"{path} has no signature. Load it in a module:function instead.", code="bad-model"
            )
        self.signature = signatures.get("serving_default") or signatures[min(signatures)]
        self.specs = dict(sorted(self.signature.structured_input_signature[1].items()))

    def __call__(self, *arrays: Any) -> Any:
        return self.signature(**dict(zip(self.specs, map(_as_tensor, arrays))))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Saved, (self._path,)


class TensorFlowModel(Model):
    """The models of TensorFlow."""

    def load(self, path: Path, weights: Path | None) -> LoadedModel:
        model = _Saved(path)
        if any(spec.shape.rank is None for spec in model.specs.values()):
            return LoadedModel(model, None)
        specs = model.specs.items()
        return LoadedModel(model, [InputSpec(n, tuple(s.shape), s.dtype.name) for n, s in specs])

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
