"""The options of optimizers and layers, as facts that could explain a difference."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from detsdk._python.modules import loaded
from detsdk._python.objects import is_users_class
from detsdk._random import lock_state

torch = loaded("torch")
#: What is read of any layer. Of torch's own, their `__constants__` are read as well.
_OPTIONS = ("p", "dropout", "attention_dropout", "drop_prob", "momentum", "eps", "epsilon")
_OPTIONS_OF_NORMS = ("variance_epsilon", "num_heads")
_MODAL = {"p", "dropout", "attention_dropout", "drop_prob", "momentum"}
#: A refactor changes these, or a step's numbers have them.
_LEFT_OUT = ("lr", "initial_lr", "max_lr", "min_lr", "params", "inplace")
_MOST_VALUES = 16
Option = tuple[str, object]


def _is_plain(value: object) -> bool:
    if type(value) in (tuple, list):
        return len(value) <= 4 and all(map(_is_plain, value))  # type: ignore[arg-type, call-overload]
    return value is None or (isinstance(value, (int, float)) and math.isfinite(value))


def _library_class(value: object) -> type:
    """The nearest class that the program cannot rename. FSDP and pruning derive their own."""
    return next(
        kind
        for kind in type(value).__mro__
        if not is_users_class(kind)
        and not kind.__name__.startswith(("FSDP", "Parametrized"))
        and not kind.__module__.startswith("torch.distributed.fsdp")
    )


def _of_optimizer(optimizer: Any) -> Iterator[Option]:
    yield "optimizer", (kind := _library_class(optimizer).__name__)
    for group in optimizer.param_groups:
        for name, value in group.items():
            if name not in _LEFT_OUT and _is_plain(value):
                yield f"{kind}.{name}", value


def _of_layer(layer: Any) -> Iterator[Option]:
    kind, own = _library_class(layer), vars(layer)
    constants = getattr(kind, "__constants__", ()) if kind.__module__.startswith("torch.") else ()
    for name in dict.fromkeys((*constants, *_OPTIONS, *_OPTIONS_OF_NORMS)):
        value = own.get(name, ...)
        if name not in _LEFT_OUT and (
            _is_plain(value) or (name in constants and type(value) is str)
        ):
            yield f"{kind.__name__}.{name}", value
            if name in _MODAL:
                yield f"{kind.__name__} mode", "train" if layer.training else "eval"


class Hyperparameters:
    """Notes the values that each option has anywhere, so that no layer's name is needed."""

    def __init__(self) -> None:
        self._values: dict[str, dict[str, object]] = {}

    def note(self, optimizer: Any, layers: Iterable[Any], more: Sequence[Option]) -> None:
        """Add those of an optimizer and its models."""
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        options = [*_of_optimizer(optimizer), *more]
        options += (("dtype", str(each.dtype).removeprefix("torch.")) for each in weights)
        options += (option for layer in layers for option in _of_layer(layer))
        for name, value in options:
            known = self._values.setdefault(name, {})
            if len(known) < _MOST_VALUES:
                known[repr(value)] = list(value) if isinstance(value, tuple) else value
        for name, known in list(self._values.items()):
            values = [known[text] for text in sorted(known)]
            lock_state.note_fact("setting", name, values if len(values) > 1 else values[0])
