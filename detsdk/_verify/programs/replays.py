"""Preparing a run that is handed an earlier run's clock and memory readings."""

from __future__ import annotations

import math
import time
from pathlib import Path

import numpy as np

from detsdk._observer.readings import RECORDED, REPLAYED
from detsdk._run_context.run_config import Replay
from detsdk._verify.programs.run_result import RunResult

_RECORD = np.dtype([("key", "u8"), ("value", "i8")])


def prepare(earlier: RunResult, folder: Path, *, scale: int, least_shift: int) -> Replay:
    """Its clock is shifted to about the present, which files and other machines go by."""
    parts = [np.fromfile(each, _RECORD) for each in sorted(earlier.folder.glob(f"{RECORDED}-*"))]
    records = np.concatenate([np.empty(0, _RECORD), *(each[each["key"] != 0] for each in parts)])
    records = records[np.argsort(records["key"], kind="stable")]
    (folder / REPLAYED).write_bytes(records["key"].tobytes() + records["value"].tobytes())
    shift = max(least_shift, math.ceil(time.time() - earlier.clocks["time"][0]))
    return Replay(shift, scale, {name: int(start) for name, (start, _) in earlier.clocks.items()})
