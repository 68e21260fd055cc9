"""Snapshots inside a trainer's own checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from detsdk._random import lock_state
from detsdk.errors import DetsdkError, Message, describe

NOT_ADDED = Message(
    "The checkpoint is saved without the lock's state, so a run that resumes from it may differ: "
    "{}. Save it again, or resume from another.",
    code="state-not-saved",
)
NOT_FOUND = Message(
    "The checkpoint {}, so this run may differ from an unbroken one. To resume exactly, use one "
    "that was saved under the lock, with the same number of ranks.",
    code="state-not-restored",
)
#: What a trainer has restored, from then until its first step.
_restored: list[Mapping[str, Any]] = []


def take() -> tuple[dict[str, Any] | None, list[Message]]:
    """Return a snapshot, or None and a warning to give once the checkpoint is safe.

    What it leaves unsaved is reported by the run that restores it: most checkpoints never are.
    """
    try:
        return lock_state.take_snapshot(), []
    except Exception as error:  # noqa: BLE001  # the checkpoint matters more
        return None, [NOT_ADDED.format(describe(error))]


def put_back(snapshot: Mapping[str, Any]) -> bool:
    """Restore a checkpoint's snapshot, or say why it cannot be and return False."""
    _restored.clear()
    try:
        lock_state.restore_snapshot(snapshot)
    except DetsdkError as error:
        if error.code == "state-not-restored":  # under `strict`, and already in those words
            raise
        lock_state.report_problem(NOT_FOUND.format(f"is of no use ({error.message.rstrip('.')})"))
        return False
    _restored.append(snapshot)
    return True


def begin_training() -> None:
    """Note that the trainer has come to its first step."""
    _restored.clear()


def has_just_restored(snapshot: Mapping[str, Any]) -> bool:
    """Return whether a trainer has done so. It may have fetched batches since, which must count."""
    return any(each["generators"] == snapshot.get("generators") for each in _restored)
