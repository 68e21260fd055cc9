"""One process of the selftest: runs its cases in turn, and leaves a file for each answer."""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import detsdk
from detsdk._selftest.cases import SkipError, lock


def main(order_file: str) -> None:
    """Carry out the order that `processes.py` has written."""
    order = json.loads(Path(order_file).read_bytes())
    sys.path[:0] = order["folders"]
    if order["is_locked"]:
        lock()
    for number, case in enumerate(order["cases"]):
        start = time.monotonic()
        answer = {**_answer(case, order), "seconds": time.monotonic() - start}
        draft = Path(order_file).with_name("draft")
        draft.write_text(json.dumps(answer), encoding="utf-8")
        os.replace(draft, draft.with_name(f"{number}.json"))


def _answer(case: Mapping[str, Any], order: Mapping[str, Any]) -> dict[str, Any]:
    try:
        try:
            function = getattr(import_module(case["module"]), case["function"])
        except ModuleNotFoundError as error:
            if "." in (error.name or "."):  # a part of an installed library
                raise
            raise SkipError(f"{error.name} is not installed") from None
        if not case["calls"]:
            return {"value": function(order["device"])}
        digests = [_digest(function, order["device"]) for _ in range(case["calls"])]
        if order["is_locked"]:
            _require_applied(case["controls"])
        return {"value": digests}
    except SkipError as reason:
        return {"skipped": str(reason)}
    except Exception as error:  # noqa: BLE001  # it becomes the case's outcome
        first_line = f"{type(error).__name__}: {error}".splitlines()[0]
        return {"failure": first_line, "stderr": traceback.format_exc()}


def _digest(function: Callable[[str], Any], device: str) -> str:
    """Not detsdk's own digest, which is among the things under test."""
    import numpy as np

    arrays = [np.asarray(each) for each in function(device)]
    if not (all(np.isfinite(each).all() for each in arrays) and any(map(np.any, arrays))):
        raise AssertionError("the result is all zeros or not finite, so it shows nothing")
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()


def _require_applied(names: list[str]) -> None:
    reports = {each.name: each for each in detsdk.status().controls}
    for name in names:
        if reports[name].state != "applied":
            raise AssertionError(f"{name} is {reports[name].state}: {reports[name].detail}")
