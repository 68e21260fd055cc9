"""Calling one of detsdk's functions in a new Python, and getting its result or its error back.

The request and the answer are pickles in a private folder, so nothing that the child prints can
spoil them.
"""

from __future__ import annotations

import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from detsdk._contracts.model import CheckSkippedError
from detsdk._system.files import write_atomically
from detsdk._system.subprocesses import ProcessResult, command_to_call
from detsdk.errors import DetsdkError, ProgramError, UsageError

Request = TypeVar("Request")
Answer = TypeVar("Answer")


def call_in_child(
    function: Callable[[Request], Answer],
    request: Request,
    folder: Path,
    run: Callable[[list[str]], ProcessResult],
    *,
    subject: str,
) -> Answer:
    """Return `function(request)` from the process in which `run` runs a command.

    A `UsageError` or `CheckSkippedError` there is raised here. Any other end without an answer
    is a `ProgramError` about `subject`.
    """
    (folder / "request").write_bytes(pickle.dumps((function, request)))
    result = run(command_to_call(_serve, str(folder)))
    if not (folder / "answer").exists():
        message = f"{subject} {result.failure or 'ended early'}."
        raise ProgramError(message, result.stderr, code="program-failed")
    answer: Answer | DetsdkError = pickle.loads((folder / "answer").read_bytes())
    if isinstance(answer, DetsdkError):
        raise answer
    return answer


def _serve(folder: str) -> None:
    function, request = pickle.loads(Path(folder, "request").read_bytes())
    try:
        answer = function(request)
    except (UsageError, CheckSkippedError) as error:
        answer = error
    except Exception:  # noqa: BLE001  # Python's own traceback would begin with all of sys.path
        sys.exit(traceback.format_exc().rstrip())
    import cloudpickle  # a result can be of a class that only the user's script defines

    write_atomically(Path(folder, "answer"), cloudpickle.dumps(answer))
