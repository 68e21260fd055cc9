"""Eager random ops with a `seed` of the program's, which go on from one call to the next.

Their kernels are followed as those of a function are. Without a seed, each call has a new kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from detsdk._libraries.tensorflow import kernels, stateless
from detsdk._python import thread_basics
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around

tf = LazyModule("tensorflow")
#: By function of gen_random_ops: the op that it runs.
_OPS = {
    "random_uniform": "RandomUniform",
    "random_uniform_int": "RandomUniformInt",
    "random_standard_normal": "RandomStandardNormal",
    "truncated_normal": "TruncatedNormal",
}


class _Last(thread_basics.local):
    #: The seeds of the eager op that is about to run, if the program gave it one.
    seeds: tuple[int, int] | None = None


_last = _Last()


@around
def _noting_seeds(original: Function, op_seed: Any) -> Any:
    seeds = original(op_seed)
    is_given = op_seed is not None and not tf.is_tensor(op_seed) and tf.executing_eagerly()
    _last.seeds = seeds if is_given else None
    return seeds


def _counting(name: str, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    seeds, _last.seeds = _last.seeds, None
    if seeds is None or (kwargs.get("seed"), kwargs.get("seed2")) != seeds:
        return original(*args, **kwargs)
    since, seeds = kernels.since(), (int(seeds[0]), int(seeds[1]))
    if name not in _OPS or len(args) < 2:
        since.other_ops[name, seeds] += 1
        return original(*args, **kwargs)
    shape, *rest = tf.convert_to_tensor(args[0]), *args[1:]
    options = dict(zip(("minval", "maxval"), rest)) if rest[1:] else {"dtype": tf.as_dtype(*rest)}
    dtype = options["dtype"] if "dtype" in options else rest[0].dtype
    kernel = f"{name} {shape.dtype.name} {dtype.name} {seeds[0]} {seeds[1]}"
    if kernel in since.restored_ops:
        result = getattr(tf.raw_ops, kernels.STATELESS[_OPS[name]])(
            shape=shape,
            key=tf.constant(seeds[:1], tf.uint64),
            counter=kernels.counter(since.ops[kernel], seeds[1]),
            alg=kernels.PHILOX,
            **options,
        )
    else:
        result = original(*args, **kwargs)
    since.ops[kernel] += result.shape.num_elements()
    return result


def unsaved() -> list[str]:
    """Return the other ops that have run again with one seed. One that ran once is setting up."""
    return sorted({name for (name, _), count in kernels.since().other_ops.items() if count > 1})


def patch() -> Iterator[Patch]:
    yield Patch(loaded("tensorflow.python.framework.random_seed"), "get_seed", _noting_seeds)
    ops = loaded("tensorflow.python.ops.gen_random_ops")
    for name in stateless.REPLACEMENTS:
        wrap = around(functools.partial(_counting, name))
        wrap.__module__, wrap.__qualname__ = __name__, "_counting"  # apart from retracing's
        yield Patch(ops, name, wrap)
