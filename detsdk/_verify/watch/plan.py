"""What `detsdk verify` asks of one run."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

#: Holds the plan. detsdk.pth and `sitecustomize` name it too.
VARIABLE = "_DETSDK_WATCH"


class Plan(NamedTuple):
    #: For this run's journals, output and traces.
    folder: str
    #: For what holds in all runs.
    common: str
    #: The working directory, against which paths are given.
    home: str
    #: When the first run was about to start, by the file system's clock.
    start_ns: int
    allows_overwrite: bool
    steps: int | None = None
    locks: bool = True
    #: "lines", or "operations" for both.
    traces: str | None = None

    def as_text(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_environment(cls) -> Plan:
        return cls(*json.loads(os.environ[VARIABLE]))


def shown_path(path: str, home: str) -> str:
    """Relative inside the working directory, so that two machines agree."""
    path = os.path.abspath(path)
    return path.removeprefix(os.path.join(home, ""))
