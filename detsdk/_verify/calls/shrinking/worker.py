"""Runs the functions of scripts on request, in a process that cannot import detsdk.

The file is run as a program. Requests and answers are files in the folder that it is given.
"""

import json
import os
import runpy
import sys
import time
from pathlib import Path

_POLL = 0.002  # seconds


def _answer(script: str, function: str, answer: str) -> None:
    import numpy as np

    try:
        names = runpy.run_path(script)
        outputs = [np.asarray(each) for each in names[function](*names["ARGUMENTS"][function])]
        if any(each.dtype.kind not in "fciub" for each in outputs):
            raise TypeError("only arrays of numbers can be compared")
        np.savez(answer, *outputs)
    except Exception as error:  # noqa: BLE001  # most smaller models are not valid
        Path(f"{answer}.error").write_text(f"{type(error).__name__}: {error}", "utf-8", "replace")


def _serve(request: Path, parent: int) -> None:
    while os.getppid() == parent:
        if request.exists():
            _answer(**json.loads(request.read_text("utf-8")))
            request.unlink()
        time.sleep(_POLL)


if __name__ == "__main__":
    sys.modules["detsdk"] = None  # type: ignore[assignment]
    del sys.path[0]  # this folder
    if sys.argv[1] == "--script":
        sys.argv = sys.argv[2:]
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        _serve(Path(sys.argv[1]), os.getppid())
