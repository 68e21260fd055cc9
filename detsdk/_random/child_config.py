"""What a locked parent passes to a child process, so that the child can lock itself."""

from __future__ import annotations

import dataclasses
import json
import os
from typing import Any

from detsdk._config import settings as options
from detsdk._config.settings import Settings
from detsdk._random import lock_state, scopes
from detsdk._random.keys import Key
from detsdk._system import PARENT_VARIABLE, ranks
from detsdk.errors import DetsdkError

#: Raise it when a field changes its meaning. A field that is unknown or missing shows by itself.
_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class ChildConfig:
    """The parent's lock, and the child's place under it."""

    settings: Settings
    #: None leaves the child unseeded.
    key: Key | None
    #: The name and key of the parent's scope, which a rank shares. No name if it has no seed.
    root_name: str
    root_key: Key | None
    #: The parent's DETSDK_* and rank variables. Those that differ were set for this child.
    variables: dict[str, str]
    rank_variables: dict[str, str]
    #: The arguments of `EventLog.continue_from`.
    log: tuple[str, list[str]]
    programs: list[str]
    already_warned: list[int]
    #: The machine. A command that reaches another, as through ssh, is not locked.
    host: str
    #: The arguments of `take_ticket`, where one command may start several Pythons.
    ticket: tuple[str, str] | None = None
    #: How often the parent has started this rank before.
    launch: int = 0
    #: The word to send to the event log, if the parent waits for one.
    answer: str | None = None

    @classmethod
    def of_this_process(cls, key: Key | None) -> ChildConfig:
        """Return the configuration for a child that is being started."""
        process = scopes.root()
        return cls(
            lock_state.settings or Settings(),
            key,
            process.name if process else "",
            process.key if process else None,
            lock_state.variables,
            ranks.variables(),
            lock_state.log.for_child(),
            sorted(lock_state.programs),
            sorted(lock_state.already_warned),
            this_host(),
        )

    def to_json(self) -> str:
        """Return it as the text of a variable."""
        fields = {**vars(self), "settings": options.to_json(self.settings)}
        return json.dumps({"format": _FORMAT, **fields})

    @classmethod
    def from_json(cls, text: str) -> ChildConfig:
        """Return what `to_json` wrote, or raise: half a lock would pass for a whole one."""
        try:
            fields: dict[str, Any] = dict(json.loads(text))
        except (ValueError, TypeError):
            message = f"{PARENT_VARIABLE} is damaged; unset it."
            raise DetsdkError(message, code="unknown-parent") from None
        try:
            if fields.pop("format") == _FORMAT:
                fields.update({k: fields[k] and Key(*fields[k]) for k in ("key", "root_key")})
                return cls(**{**fields, "settings": options.from_json(fields["settings"])})
        except (ValueError, TypeError, LookupError):
            pass  # as for another format
        raise DetsdkError(
            "This Python's detsdk cannot read the lock of the process that started it. Install "
            "the same release of detsdk in both, or pass skip=['children'] to the parent's lock().",
            code="unknown-parent",
        )


def this_host() -> str:
    """Return the machine's name."""
    return os.uname().nodename if hasattr(os, "uname") else ""
