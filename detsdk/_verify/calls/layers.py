"""The first layer at which two ways of computing a model disagree."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from linecache import getline
from typing import Any

from detsdk._blame.divergence import Divergence
from detsdk._contracts.arrays import Array
from detsdk._contracts.model import CheckSkippedError
from detsdk._python.modules import is_user_file
from detsdk._run_context.run_config import shown_path
from detsdk._values.comparable import as_comparable
from detsdk._values.compare import compare
from detsdk._values.difference import Difference
from detsdk._values.flatten import Leaves, detached, flatten
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk.errors import UsageTypeError

_KEPT_BYTES = 1 << 30
#: A layer's name, and which of its calls this is.
LayerCall = tuple[str, int]


def first_wrong_layer(
    call: CallUnderTest,
    runs: tuple[Callable[[], object], Callable[[], object]],
    sides: tuple[str, str],
    objects: Sequence[Any],
    fix: str,
) -> Divergence | None:
    """The first layer that differs between `runs`, the trusted one first. Rounding comes last."""
    kept: dict[LayerCall, Leaves] = {}
    found: dict[str, Divergence] = {}
    room = _KEPT_BYTES

    def keep(key: LayerCall, leaves: Leaves) -> None:
        nonlocal room
        room -= sum(each.data.nbytes for each in leaves.values() if isinstance(each, Array))
        if room >= 0:
            kept[key] = detached(leaves)

    def check(key: LayerCall, leaves: Leaves) -> None:
        if key in kept and "different" not in found:
            for each in compare(*as_comparable(kept.pop(key), leaves), call.tolerance):
                if each.what == "values" and each.status not in found:
                    found[each.status] = _described(key[0], each, sides, fix)

    for run, listener in zip(runs, (keep, check)):
        _watched(call, objects, run, listener)
    if room < 0 and "different" not in found:
        raise CheckSkippedError("Its layers' outputs take over 1 GiB; try a smaller input.")
    return found.get("different") or found.get("rounding")


def _watched(
    call: CallUnderTest,
    objects: Sequence[Any],
    run: Callable[[], object],
    listener: Callable[[LayerCall, Leaves], None],
) -> None:
    counts = Counter[str]()

    def on_layer(name: str, output: object) -> None:
        try:
            leaves = flatten(output)
        except UsageTypeError:  # a graph is being built, and it has no values
            return
        counts[name] += 1
        listener((name, counts[name]), leaves)

    with ExitStack() as stack:
        for library in call.used.values():
            stack.enter_context(library.layers.watching(objects, on_layer))
        run()


def _described(layer: str, difference: Difference, sides: tuple[str, str], fix: str) -> Divergence:
    frame: Any = sys._getframe(1)
    outermost = CallUnderTest.run.__code__
    while frame.f_code is not outermost and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    path, is_users = frame.f_code.co_filename, frame.f_code is not outermost
    size = "" if difference.error is None else f" by {difference.error:.1e}"
    return Divergence(
        shown_path(path, os.getcwd()) if is_users else None,
        frame.f_lineno if is_users else None,
        layer,
        f"this is the first layer in which {sides[1]} differs from {sides[0]},{size}".rstrip(","),
        "layer",
        fix,
        getline(path, frame.f_lineno).strip() if is_users else None,
        difference.differing,
        difference.total,
        layer=layer,
    )
