"""Reading a step's parts from the models and optimizers of Keras 2 and 3."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from detsdk._contracts.step_draft import Draft

ValueOf = Callable[[Any], Any]
_PACKAGES = ("keras", "tf_keras")
_NO_OPTIONS = ("built", "supports_jit", "supports_masking", "autocast", "name", "seed")


def name_of(variable: Any) -> str:
    return str(getattr(variable, "path", None) or variable.name).removesuffix(":0")


def value_of(variable: Any) -> Any:
    own = getattr(variable, "_value", variable)  # Keras 3 wraps the backend's
    if hasattr(own, "read_value"):
        return import_module("detsdk._libraries.tensorflow.updates").value_of(own)
    return variable.value


def _is_seed(variable: Any) -> bool:
    return variable.name == "seed_generator_state" or "StateVar" in variable.name


def _is_own(value: object) -> bool:
    """Only Keras's own classes have names that the program cannot change."""
    return type(value).__module__.partition(".")[0] in _PACKAGES


def _add_options(draft: Draft, value: object) -> None:
    if _is_own(value) and not hasattr(value, "fit"):
        options = (each for each in vars(value).items() if each[0] not in _NO_OPTIONS)
        draft.add_options(type(value).__name__, options)


def read_state(draft: Draft, model: Any, read: ValueOf = value_of) -> None:
    """Add what a layer or model holds besides its trainable weights."""
    is_keras_2 = not hasattr(model, "metrics_variables")
    metrics = (
        {id(each) for metric in model.metrics for each in metric.weights} if is_keras_2 else ()
    )
    for variable in model.non_trainable_variables:
        if id(variable) not in metrics:
            is_seed = _is_seed(variable)
            draft.add(
                "random" if is_seed else "buffers", id(variable), name_of(variable), read(variable)
            )
    for layer in model._flatten_layers() if draft.is_first else ():
        _add_options(draft, layer)
        if (dtype := layer.compute_dtype) in ("float16", "bfloat16"):
            draft.add_option("precision", dtype)


def read_optimizer(draft: Draft, optimizer: Any, read: ValueOf = value_of) -> None:
    """Add the learning rate of the update that an optimizer has just made."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    legacy = vars(optimizer).get("_hyper", {})
    rate = legacy.get("learning_rate", getattr(optimizer, "_learning_rate", None))
    if draft.is_first:
        draft.add_option("optimizer", type(optimizer).__name__ if _is_own(optimizer) else None)
        _add_options(draft, optimizer)
        _add_options(draft, rate if callable(rate) else None)
    if hasattr(rate, "assign"):
        draft.learning_rate = _number(read(rate))
    elif hasattr(rate, "get_config"):  # a schedule. A plain function could count its calls.
        draft.learning_rate = _number(rate(read(optimizer._iterations) - 1))
    elif isinstance(rate, (int, float)):
        draft.learning_rate = rate


def _number(value: Any) -> float:
    """As the program would write it, and not as the nearest float32."""
    return float(f"{float(value.detach() if hasattr(value, 'detach') else value):.7g}")
