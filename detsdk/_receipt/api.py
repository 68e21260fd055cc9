"""record() and step()."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from detsdk._random import lock_state
from detsdk.errors import Message, UsageError, UsageTypeError

if TYPE_CHECKING:
    from detsdk._receipt.watching import Watch

_NOT_LOCKED = Message(
    "DETSDK_RECEIPT is set, but no receipt is kept, since the program is not locked. Call "
    "detsdk.lock() first, or start it with `detsdk run`.",
    code="no-receipt",
)

#: Set while a receipt is kept or `detsdk verify` runs the program.
watch: Watch | None = None


def record(name: str, value: object) -> None:
    """Hand a value to the receipt and to `detsdk verify`, which compare it bit for bit.

    Without either it returns at once. A name can be used any number of times.

    Args:
        name: What the report calls it.
        value: Anything that `verify()` can compare: arrays, numbers, strings, and containers.

    Raises:
        DetsdkError: If the name is not a string, or if the value is wanted and cannot be compared.
    """
    if not isinstance(name, str):
        message = f"record() takes a name first, not {type(name).__name__}."
        raise UsageTypeError(message, code="bad-record")
    if watch is not None:
        watch.on_record(name, value)


def step(**values: object) -> None:
    """Mark the end of a training step, in a loop whose steps detsdk does not find by itself.

    Without a receipt or `detsdk verify` it returns at once. After a step that detsdk has found, it
    marks no second one, and each value is kept as by `record()`.

    Args:
        **values: Arrays, numbers, or containers of them. The names `data` (or `batch`, `inputs`,
            `labels`, `targets`), `loss`, `gradients` (or `grads`, `grad`) and `buffers` choose
            those parts of the step, and `learning_rate` (or `lr`) is kept as a number. A generator
            belongs to the part `random`. Any other value counts among the weights.

    Raises:
        DetsdkError: If there is no value, or if one is wanted and cannot be compared.
    """
    if not values:
        message = "step() needs something to compare, as in step(loss=loss, weights=weights)."
        raise UsageError(message, code="bad-record")
    if watch is not None:
        watch.on_marked_step(values)
    elif lock_state.settings is None and os.environ.get("DETSDK_RECEIPT"):
        lock_state.warn_once(_NOT_LOCKED)
