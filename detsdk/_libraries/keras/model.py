"""Running Keras's models. Their arrays and backends are those of the library that it runs on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detsdk._contracts.model import (
    CheckSkippedError,
    Function,
    InputSpec,
    LoadedModel,
    Model,
    Work,
)
from detsdk._python.modules import loaded

keras = loaded("keras")


def _is_layer(value: Any) -> bool:
    return issubclass(type(value), keras.layers.Layer)


def _dtype_of(tensor: Any) -> str:
    return str(getattr(tensor.dtype, "name", tensor.dtype))


def _in_float64(config: Any) -> Any:
    if isinstance(config, (list, tuple)):
        return type(config)(map(_in_float64, config))
    if not isinstance(config, dict):
        return config
    return {
        key: "float64" if key == "dtype" and "float" in str(value) else _in_float64(value)
        for key, value in config.items()
    }


def _float64_copy(model: Any, args: Any, kwargs: Any) -> Any:
    classes = {type(layer).__name__: type(layer) for layer in model._flatten_layers()}
    before = keras.backend.floatx(), keras.mixed_precision.global_policy()
    keras.backend.set_floatx("float64")
    # In Keras 2 a policy that was never set follows floatx, and setting it would end that.
    if has_policy := keras.mixed_precision.global_policy().name != "float64":
        keras.mixed_precision.set_global_policy("float64")
    try:
        with keras.utils.custom_object_scope(classes):
            copy = type(model).from_config(_in_float64(model.get_config()))
        if not copy.built and (shapes := model.get_build_config()):
            copy.build_from_config(shapes)
        if len(copy.weights) != len(model.weights):
            copy(*args, **kwargs)  # builds it
    finally:
        keras.backend.set_floatx(before[0])
        if has_policy:
            keras.mixed_precision.set_global_policy(before[1])
    pairs = zip(model.get_weights(), copy.weights)
    copy.set_weights([values.astype(_dtype_of(own)) for values, own in pairs])
    return copy


class _FromFile:
    def __init__(self, path: Path) -> None:
        self._path, self.model = path, keras.saving.load_model(path, compile=False)

    def __call__(self, *arrays: Any) -> Any:
        return self.call(self.model, arrays)

    def call(self, model: Any, arrays: Sequence[Any]) -> Any:
        structure = getattr(model, "input", None) if len(arrays) > 1 else None
        if isinstance(structure, dict):
            names = {id(tensor): name for name, tensor in structure.items()}
            return model({names[id(tensor)]: x for tensor, x in zip(model.inputs, arrays)})
        return model(list(arrays) if len(arrays) > 1 else arrays[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return _FromFile, (self._path,)


class KerasModel(Model):
    """The models of Keras."""

    def load(self, path: Path, weights: Path | None) -> LoadedModel:
        fn = _FromFile(path)
        tensors = getattr(fn.model, "inputs", None) or ()
        inputs = [InputSpec(t.name, tuple(t.shape), np.dtype(_dtype_of(t)).name) for t in tensors]
        return LoadedModel(fn, inputs or None)

    def runs_on(self) -> str:
        return str(keras.backend.backend())

    def layers_among(self, objects: Sequence[Any]) -> Iterable[Any]:
        return filter(_is_layer, objects)

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        return {each.compute_dtype for each in objects if _is_layer(each)}

    def in_float64(self, work: Work, fn: Function) -> Function:
        if not any(map(_is_layer, work.objects)):
            return fn
        owner = getattr(work.fn, "__self__", work.fn)

        def run(*args: Any, **kwargs: Any) -> Any:
            if isinstance(owner, _FromFile):
                return owner.call(_float64_copy(owner.model, args, kwargs), args)
            if not _is_layer(owner):
                raise CheckSkippedError(
                    "A Keras model can be copied in float64 only if it is passed itself."
                )
            copy = _float64_copy(owner, args, kwargs)
            method = "__call__" if owner is work.fn else work.fn.__name__
            return getattr(copy, method)(*args, **kwargs)

        return run
