"""Locks Python as it starts. Only `detsdk run`, `detsdk verify` and a locked parent whose
Python lacks detsdk.pth put this folder on the path.

Any Python 3 may run this file, so it uses nothing new.
"""

import importlib
import os
import sys


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _tell_verify(problem: str) -> None:
    """Write a problem in the format of detsdk._random.event_log."""
    path = os.environ.get("_DETSDK_RECORD") or os.environ.get("_DETSDK_LOG")
    if path:
        event = {"problems": [[problem, "child-not-locked"]], "ancestors": []}
        with open(path, "a", encoding="utf-8") as file:
            file.write(importlib.import_module("json").dumps(event) + "\n")


def _lock() -> None:
    try:
        from detsdk._start import start

        start(is_launched=True)
    except (ImportError, SyntaxError) as error:
        message = "detsdk: %s is NOT seeded: it cannot import detsdk (%s). Install detsdk there.\n"
        sys.stderr.write(message % (sys.executable, error))
        _tell_verify((message % (sys.executable, error)).strip())


try:
    _run_the_hidden_sitecustomize()
finally:
    _lock()
