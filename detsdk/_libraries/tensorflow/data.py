"""New noise in each epoch of a `tf.data` pipeline.

A random op with a seed restarts with each iterator, and under the lock every op has a seed. So a
function that draws is traced again with stateless ops, keyed by a number that comes with each
element and changes with each epoch. That needs no shared state, so prefetching cannot disturb it.
"""

from __future__ import annotations

import contextlib
import functools
import random
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from detsdk._core import heritage, scopes, thread_basics
from detsdk._core.modules import loaded
from detsdk._core.patches import Patch
from detsdk._libraries.tensorflow import seeds, stateless

_FUNCTION_ARGUMENTS = {
    "map": "map_func",
    "flat_map": "map_func",
    "interleave": "map_func",
    "filter": "predicate",
}
_STAYS_STATEFUL = (
    "A random op in a tf.data function has no stateless form, and gives the same numbers in every "
    "epoch. Draw from a tf.random.Generator there, or use a tf.random.stateless_ op."
)
_tracing = thread_basics.RLock()


class _Retrace(thread_basics.local):
    #: The seed tensor of the element, while its function is traced.
    element_seed: Any = None
    asked = 0
    replaced = 0
    is_building = False


_now = _Retrace()


class _Marked(int):
    """An op's seed that the program did not give."""


def _tf() -> Any:
    return loaded("tensorflow")


def _next_seed() -> Any:
    _now.replaced += 1
    return _tf().stack([_now.element_seed, _tf().constant(_now.replaced, "int64")])


def _marking(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def get_seed(op_seed: Any) -> Any:
        first, second = original(op_seed)
        if _now.element_seed is None or op_seed is not None or _tf().executing_eagerly():
            return first, second
        _now.asked += 1
        return _Marked(first), second

    return get_seed


def _seeding_datasets(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def get_seed(seed: Any) -> Any:
        if _now.element_seed is None or seed is not None or _tf().executing_eagerly():
            return original(seed)
        _now.asked += 1
        return _tf().unstack(_next_seed())

    return get_seed


def _replacing(replacement: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    def op(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(kwargs.get("seed"), _Marked):
            return original(*args, **kwargs)
        rest = {
            name: value for name, value in kwargs.items() if name not in ("seed", "seed2", "name")
        }
        return replacement(_next_seed(), *args, **rest)

    return op


def _tracing_afresh(original: Callable[..., Any]) -> Callable[..., Any]:
    """A tf.function keeps its traces, and those have stateful ops."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _now.element_seed is not None and not _tf().executing_eagerly():
            options = {"input_signature": self.input_signature, "jit_compile": self._jit_compile}
            self = _tf().function(self.python_function, autograph=self._autograph, **options)
        return original(self, *args, **kwargs)

    return call


@contextlib.contextmanager
def _with_stateless_ops() -> Iterator[None]:
    framework = "tensorflow.python"
    function = loaded(f"{framework}.eager.polymorphic_function.polymorphic_function").Function
    with _tracing, contextlib.ExitStack() as stack:
        for owner, name, wrap in (
            (loaded(f"{framework}.framework.random_seed"), "get_seed", _marking),
            (loaded(f"{framework}.data.util.random_seed"), "get_seed", _seeding_datasets),
            (function, "__call__", _tracing_afresh),
        ):
            stack.callback(Patch(owner, name, wrap).undo)
        for name, replacement in stateless.REPLACEMENTS.items():
            wrap = functools.update_wrapper(functools.partial(_replacing, replacement), _replacing)
            stack.callback(Patch(loaded(f"{framework}.ops.gen_random_ops"), name, wrap).undo)
        yield


@contextlib.contextmanager
def _set(**values: object) -> Iterator[None]:
    before = {name: getattr(_now, name) for name in values}
    vars(_now).update(values)
    try:
        yield
    finally:
        vars(_now).update(before)


@contextlib.contextmanager
def _without_warning_of_the_seed() -> Iterator[None]:
    """Inside a graph, TensorFlow warns of the very fault that this module cures."""
    if _tf().executing_eagerly() or seeds.is_programs_own():
        yield
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Seed .* from outer graph might be getting used")
        yield


def _keyed(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    autograph = _tf().__internal__.autograph

    def keyed(element: Any, seed: Any) -> Any:
        converted = autograph.tf_convert(function, status)
        with _set(element_seed=seed, is_building=False):
            return converted(*element) if type(element) is tuple else converted(element)

    status = loaded("tensorflow.python.autograph.core.ag_ctx").control_status_ctx()
    return _tf().autograph.experimental.do_not_convert(keyed)  # type: ignore[no-any-return]


def _element_seeds() -> Any:
    """Inside another dataset's function, they follow the seed of that function's element."""
    tf = _tf()
    if _now.element_seed is not None:
        return tf.data.Dataset.random()
    key = scopes.next_key("dataset", scopes.site("tensorflow.python"))
    seed = key.short("tensorflow") if key else random.SystemRandom().getrandbits(31)
    return tf.data.Dataset.random(seed, rerandomize_each_iteration=True)


def _rebuilt(
    dataset: Any, method: str, function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    tf = _tf()
    pairs = tf.data.Dataset.zip((dataset, _element_seeds()))
    with _set(is_building=True), _with_stateless_ops(), _without_warning_of_the_seed():
        rebuilt = getattr(pairs, method)(_keyed(function), *args, **kwargs)
        if method == "filter":
            return rebuilt.map(tf.autograph.experimental.do_not_convert(lambda element, _: element))
        return rebuilt


def _renewing(original: Callable[..., Any]) -> Callable[..., Any]:
    method = original.__name__

    @functools.wraps(original)
    def transform(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _now.is_building:
            return original(self, *args, **kwargs)
        with _set(element_seed=None), _without_warning_of_the_seed():
            plain = original(self, *args, **kwargs)
        if not stateless.draws(plain) or seeds.is_programs_own():
            return plain
        if not args:
            args = (kwargs.pop(_FUNCTION_ARGUMENTS[method]),)
        with _set(**({} if _now.element_seed is not None else {"asked": 0, "replaced": 0})):
            asked, replaced = _now.asked, _now.replaced
            rebuilt = _rebuilt(self, method, *args, **kwargs)
            asked, replaced = _now.asked - asked, _now.replaced - replaced
        if asked > replaced:
            heritage.complain(_STAYS_STATEFUL)
        return rebuilt if replaced else plain

    return transform


def patch_datasets() -> Iterator[Patch]:
    module = loaded("tensorflow.python.data.ops.dataset_ops")
    with _with_stateless_ops():  # fail now, and not in the program's pipeline
        pass
    for name in _FUNCTION_ARGUMENTS:
        yield Patch(module.DatasetV2, name, _renewing)
    yield Patch(module.DatasetV1, "map", _renewing)  # its other methods call those above
