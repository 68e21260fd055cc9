"""Keeping the number of parallel calls out of the order of a `tf.data` pipeline.

It decides how many inputs are interleaved, unless the program gives a `cycle_length`.
"""

from __future__ import annotations

import inspect
from typing import Any

from detsdk._libraries.python import pools
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._system.cpus import allowed_cpus

_CYCLE_LENGTH = 16
_AUTOTUNE = -1


@around
def _interleaving(original: Function, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(original).bind(*args, **kwargs)
    cycle, calls = map(call.arguments.get, ("cycle_length", "num_parallel_calls"))
    if cycle is None or (isinstance(cycle, int) and cycle == _AUTOTUNE):
        is_given = isinstance(calls, int) and calls != _AUTOTUNE
        pools.note_count("num_parallel_calls", calls if is_given else len(allowed_cpus()))
        if pools.is_invariant():
            call.arguments["cycle_length"] = _CYCLE_LENGTH
            if is_given and calls:
                call.arguments["num_parallel_calls"] = min(calls, _CYCLE_LENGTH)
    return original(*call.args, **call.kwargs)


@around
def _reading(original: Function, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(original).bind(*args, **kwargs)
    count = call.arguments.get("num_parallel_reads")
    if count != _AUTOTUNE:  # which leaves it to interleave()
        pools.note_count("num_parallel_reads", count if isinstance(count, int) else 1)
    if pools.is_invariant():  # one file after another, as a program that gives no count expects
        call.arguments["num_parallel_reads"] = None
    return original(*call.args, **call.kwargs)


def patch() -> list[Patch]:
    data = "tensorflow.python.data.ops"
    return [
        Patch(loaded(f"{data}.dataset_ops").DatasetV2, "interleave", _interleaving),
        Patch(loaded(f"{data}.readers"), "_create_dataset_reader", _reading),
    ]
