"""record()."""

from __future__ import annotations

from collections.abc import Callable

from detsdk.errors import UsageTypeError

#: A `Recorder`'s `on_record`, in a process that has one.
listener: Callable[[str, object], None] | None = None


def record(name: str, value: object) -> None:
    """Hand a value to `detsdk verify`, which compares it bit for bit between the runs.

    Without `detsdk verify` it returns at once. A name can be used any number of times.

    Args:
        name: What the report calls it.
        value: Anything that `verify()` can compare: arrays, numbers, strings, and containers.

    Raises:
        DetsdkError: If the name is not a string, and under `detsdk verify` if the value cannot
            be compared.
    """
    if not isinstance(name, str):
        message = f"record() takes a name first, not {type(name).__name__}."
        raise UsageTypeError(message, code="bad-record")
    if listener is not None:
        listener(name, value)
