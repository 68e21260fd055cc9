"""What the backends share in following `fit`, `train_on_batch` and the optimizers."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._contracts.step_draft import Batch, Draft, Drafts
from detsdk._libraries.keras import parts
from detsdk._libraries.keras.parts import ValueOf, name_of, value_of
from detsdk._python import thread_basics
from detsdk._python.patches import Change, Patch, Reversible
from detsdk._python.wrappers import Function

FUNCTION = "train_function"
#: A program that never takes a step must not make a list of its passes grow without end.
MOST_HELD = 100


class _Layers(thread_basics.local):
    #: Whether a layer is running, whose inner ones do not count.
    is_inside = False


layers = _Layers()


def as_outermost(call: Function, /, *args: Any, **kwargs: Any) -> Any:
    layers.is_inside = True
    try:
        return call(*args, **kwargs)
    finally:
        layers.is_inside = False


def inputs_in(args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
    """The data among the arguments of a layer."""
    return [("x", args[0] if len(args) == 1 else args), *kwargs.items()]


def labels_in(args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
    """The data among the arguments of a loss."""
    given = {**dict(zip(("y_true", "y_pred", "sample_weight"), args)), **kwargs}
    return [("y", given.get("y_true")), ("sample_weight", given.get("sample_weight"))]


def pairs_of(optimizer: Any, grads: Any, variables: Any) -> list[tuple[Any, Any]]:
    own = getattr(optimizer, "_trainable_variables", ())
    return list(zip(grads, own if variables is None else variables))


def fields_of(data: Any) -> list[tuple[str, Any]]:
    named = zip(("x", "y", "sample_weight"), data) if isinstance(data, tuple) else [("x", data)]
    return [(name, each) for name, each in named if each is not None]


def batch_of(draft: Draft, data: Any) -> Batch:
    return Batch(draft.digests(fields_of(data)))


def held(draft: Draft, model: Any, read: ValueOf, function: Function, *args: Any) -> Any:
    """Call a model's own function, inside which no update ends the step."""
    draft.clear()
    if draft.is_first:
        with draft.guarded("the first weights"):
            weights = model.trainable_weights if model.built else ()
            draft.add_before((name_of(each), read(each)) for each in weights)
    draft.is_held = True
    try:
        return function(*args)
    except BaseException:
        draft.clear()
        raise
    finally:
        draft.is_held = False


def read_model(draft: Draft, model: Any, read: ValueOf = value_of) -> None:
    with draft.guarded("the weights"):
        for variable in model.trainable_weights:
            draft.add("weights", id(variable), name_of(variable), read(variable))
        draft.arrays = model.weights if read is value_of else list(map(read, model.weights))
    with draft.guarded("the buffers"):
        parts.read_state(draft, model, read)
    with draft.guarded("the learning rate"):
        if model.optimizer is not None:
            parts.read_optimizer(draft, model.optimizer, read)


class _Watched:
    """A model's `train_function`, as it looks while steps are followed."""

    def __init__(self, function: Any, call: Function) -> None:
        self.__wrapped__, self._call = function, call

    def __call__(self, *args: Any) -> Any:
        return self._call(self.__wrapped__, *args)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)


def watch_function(drafts: Drafts, keras: Any, call: Function) -> Change:
    """Have `call(draft, model, function, *args)` take each call of any model's function.

    So a step ends before the callbacks run, and a snapshot that one of them takes counts it.
    """

    def get(model: Any) -> Any:
        if FUNCTION not in vars(model):
            raise AttributeError(FUNCTION)
        function, draft = vars(model)[FUNCTION], drafts.current
        if draft.is_held or function is None:
            return function
        return _Watched(function, functools.partial(call, draft, model))

    def put(model: Any, function: Any) -> None:
        vars(model)[FUNCTION] = function.__wrapped__ if type(function) is _Watched else function

    def drop(model: Any) -> None:
        if vars(model).pop(FUNCTION, drop) is drop:
            raise AttributeError(FUNCTION)

    setattr(keras.Model, FUNCTION, property(get, put, drop))
    return Reversible(lambda: delattr(keras.Model, FUNCTION))


def watch_optimizers(drafts: Drafts, keras: Any, name: str, hook: Function) -> Iterator[Change]:
    """Patch a method of the optimizers, and of those that have their own, as loss scalers do."""
    legacy = getattr(getattr(keras.optimizers, "legacy", None), "Optimizer", None)  # Keras 2
    kinds: list[type] = list(filter(None, [keras.optimizers.Optimizer, legacy]))
    bases = kinds[:]
    for kind in kinds:
        below: list[type] = type.__subclasses__(kind)
        kinds += [each for each in below if each not in kinds]
        is_ours = kind.__module__.startswith(keras.__name__.partition(".")[0])
        if is_ours and (name in vars(kind) or (kind in bases and hasattr(kind, name))):
            yield Patch(kind, name, drafts.around(hook))
