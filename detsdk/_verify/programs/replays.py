"""Preparing a run that is handed an earlier run's clock and memory readings."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from detsdk._observer.readings import RECORDED, REPLAYED
from detsdk._run_context.run_config import Replay, RunConfig
from detsdk._verify.programs.run_result import RunResult

_RECORD = np.dtype([("key", "u8"), ("value", "i8")])
#: A replayed clock can be this many seconds ahead of the true one.
_SLACK = 2


def prepare(earlier: RunResult, folder: Path, scale: int, *, least_shift: int) -> Replay:
    """A replay whose clock is shifted to about the present, which files and servers go by."""
    parts = [np.fromfile(each, _RECORD) for each in sorted(earlier.folder.glob(f"{RECORDED}-*"))]
    records = np.concatenate([np.empty(0, _RECORD), *(each[each["key"] != 0] for each in parts)])
    records = records[np.argsort(records["key"], kind="stable")]
    (folder / REPLAYED).write_bytes(records["key"].tobytes() + records["value"].tobytes())
    starts = {name: start for name, (start, _) in earlier.inputs.clocks.items()}
    shift = max(least_shift, math.ceil(time.time() - starts["time"]))
    return Replay(shift, scale, {name: int(start) for name, start in starts.items()})


def clock_spans(
    starts: Mapping[str, float],
    ends: Mapping[str, float],
    config: RunConfig,
    replayed: RunResult | None,
) -> dict[str, tuple[float, float]]:
    """What each clock can have shown a run. In a replay, native code still read the true one."""
    spans = {}
    for name, start in starts.items():
        end = ends[name]
        if replayed is not None and (replay := config.replay) is not None:
            first, last = replayed.inputs.clocks[name]
            longest = max(end - start, last - first) + _SLACK
            end = max(start, first + replay.shift) + replay.scale * longest
        spans[name] = start, end + config.lead * (name == "time")
    return spans
