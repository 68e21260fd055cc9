"""Running Keras's models. Their arrays and backends are those of the library that it runs on."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from detsdk._contracts.model import (
    Arguments,
    CheckSkippedError,
    Function,
    InputSpec,
    LoadedModel,
    Model,
    Signature,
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


def _declared(model: Any) -> Signature | None:
    """The inputs of a functional model, or of a sequential one that is built."""
    try:
        tensors, structure = model.inputs, getattr(model, "input", None)
    except (AttributeError, ValueError):
        return None
    if not tensors:
        return None
    is_dict = isinstance(structure, dict)
    keys = {id(tensor): key for key, tensor in structure.items()} if is_dict else {}  # type: ignore[union-attr]
    names = [keys.get(id(tensor), tensor.name) for tensor in tensors]

    def arrange(values: Sequence[Any]) -> Arguments:
        if is_dict:
            return (dict(zip(names, values)),), {}
        return (list(values) if len(values) > 1 else values[0],), {}

    specs = [InputSpec(name, tuple(t.shape), _dtype_of(t)) for name, t in zip(names, tensors)]
    return Signature(specs, not is_dict, arrange, ("training", "mask"))


class _FromFile:
    def __init__(self, path: Path) -> None:
        self._path, self.model = path, keras.saving.load_model(path, compile=False)

    def __call__(self, *arrays: Any) -> Any:
        return self.call(self.model, arrays)

    def call(self, model: Any, arrays: Sequence[Any]) -> Any:
        if declared := _declared(model):
            return model(*declared.arrange(arrays)[0])
        return model(list(arrays) if len(arrays) > 1 else arrays[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return _FromFile, (self._path,)


class KerasModel(Model):
    """The models of Keras."""

    def load(self, path: Path, weights: Path | None) -> LoadedModel:
        fn = _FromFile(path)
        declared = _declared(fn.model)
        return LoadedModel(fn, declared.inputs if declared else None)

    def signature(self, fn: Function) -> Signature | None:
        if type(fn) is _FromFile:
            declared = _declared(fn.model) or Signature()
            return Signature(declared.inputs, declared.is_ordered)
        if not _is_layer(fn):
            return None
        return _declared(fn) or Signature(parameters=inspect.signature(fn.call))  # type: ignore[attr-defined]

    def runs_on(self) -> str:
        return str(keras.backend.backend())

    def layers_among(self, objects: Sequence[Any]) -> Iterable[Any]:
        return filter(_is_layer, objects)

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        return {each.compute_dtype for each in objects if _is_layer(each)}

    def in_float64(self, work: Work, fn: Function) -> Function:
        if not any(map(_is_layer, work.objects)):
            return fn
        owner = getattr(work.model, "__self__", work.model)

        def run(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = work.models_arguments((args, kwargs))
            if isinstance(owner, _FromFile):
                return owner.call(_float64_copy(owner.model, args, kwargs), args)
            if not _is_layer(owner):
                raise CheckSkippedError(
                    "A Keras model can be copied in float64 only if it is passed itself."
                )
            copy = _float64_copy(owner, args, kwargs)
            method = "__call__" if owner is work.model else work.model.__name__
            return getattr(copy, method)(*args, **kwargs)

        return run
