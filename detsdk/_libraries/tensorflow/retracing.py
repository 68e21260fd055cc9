"""Tracing a `tf.data` function so that its random ops follow a seed tensor."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from detsdk._libraries.tensorflow import stateless
from detsdk._python import thread_basics
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around

tf = LazyModule("tensorflow")
# These trace a body once and run it many times.
_WHILE = "tensorflow.python.ops.while_v2"
_OTHER_LOOPS = (
    "tensorflow.python.ops.parallel_for",
    "tensorflow.python.data.ops.structured_function",
)
_tracing = thread_basics.RLock()


class _Trace(thread_basics.local):
    #: The seed tensor of the element, while its function is traced.
    element_seed: Any = None
    #: How many ops have asked for a seed, and how many of those now follow the element's.
    asked = 0
    replaced = 0
    is_building = False


now = _Trace()


class _Marked(int):
    """An op's seed that the program did not give."""


@contextlib.contextmanager
def setting(**values: object) -> Iterator[None]:
    before = {name: getattr(now, name) for name in values}
    vars(now).update(values)
    try:
        yield
    finally:
        vars(now).update(before)


def call_with_seed(seed: Any, function: Function, *args: Any) -> Any:
    contexts = loaded("tensorflow.python.autograph.core.ag_ctx")
    context = contexts.ControlStatusCtx(contexts.Status.ENABLED)
    converted = tf.__internal__.autograph.tf_convert(function, context)
    with setting(element_seed=seed, is_building=False):
        return converted(*args)


def _is_keyed() -> bool:
    return now.element_seed is not None and not tf.executing_eagerly()


def _turns() -> list[Any]:
    """What tells the turns apart, for each loop around the op that is being traced."""
    counters, has_other_loop, whiles = [], False, 0
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not call_with_seed.__code__:
        module = str(frame.f_globals.get("__name__"))
        if module == _WHILE and frame.f_code.co_name in ("wrapped_body", "wrapped_cond"):
            counters.append(frame.f_locals["loop_counter"])
        whiles += module == _WHILE and frame.f_code.co_name == "while_loop"
        has_other_loop |= module.startswith(_OTHER_LOOPS)
        frame = frame.f_back
    # A stateful op repeats in each epoch, which will do here. A while loop's turns race for it.
    if has_other_loop or whiles > len(counters):
        counters.append(tf.random.uniform((), 0, 2**62, "int64", now.replaced))
    return counters


def _next_seed() -> Any:
    now.replaced += 1
    seed = tf.stack([now.element_seed, tf.constant(now.replaced, "int64")])
    for turn in _turns():
        mixed = tf.random.stateless_uniform((), seed, 0, 2**62, "int64")
        seed = tf.stack([mixed, tf.cast(turn, "int64")])
    return seed


@around
def _marking(original: Function, op_seed: Any) -> Any:
    first, second = original(op_seed)
    if op_seed is not None or not _is_keyed():
        return first, second
    now.asked += 1
    return _Marked(first), second


@around
def _seeding_datasets(original: Function, seed: Any) -> Any:
    if seed is not None or not _is_keyed():
        return original(seed)
    now.asked += 1
    return tf.unstack(_next_seed())


def _replacing(replacement: Function, original: Function, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(kwargs.get("seed"), _Marked):
        return original(*args, **kwargs)
    rest = {k: v for k, v in kwargs.items() if k not in ("seed", "seed2", "name")}
    return replacement(_next_seed(), *args, **rest)


@around
def _tracing_afresh(original: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a new copy of a tf.function, since the traces that it keeps have stateful ops."""
    if _is_keyed():
        options = {"input_signature": self.input_signature, "jit_compile": self._jit_compile}
        self = tf.function(self.python_function, autograph=self._autograph, **options)
    return original(self, *args, **kwargs)


@contextlib.contextmanager
def with_stateless_ops() -> Iterator[None]:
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
            wrap = around(functools.partial(_replacing, replacement))
            stack.callback(Patch(loaded(f"{framework}.ops.gen_random_ops"), name, wrap).undo)
        yield


@around
def seeding_boxes(
    original: Function,
    image_size: Any,
    bounding_boxes: Any,
    seed: Any = 0,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Give this op a seed of its own: under op determinism, it alone refuses the global one."""
    if not seed and _is_keyed():
        now.asked += 1
        sample_stateless = tf.image.stateless_sample_distorted_bounding_box
        return sample_stateless(image_size, bounding_boxes, _next_seed(), *args, **kwargs)
    if not seed and any(pair := tf.compat.v1.random.get_seed(None)):
        seed = 1 + sum(pair)
    return original(image_size, bounding_boxes, seed, *args, **kwargs)
