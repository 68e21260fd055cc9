"""Running the function in a fresh interpreter that has this one's settings."""

from __future__ import annotations

import io
import os
import pickle
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from detsdk._config.settings import OPTIONS
from detsdk._contracts import Library
from detsdk._contracts.model import CheckSkippedError, Function
from detsdk._libraries import computing_libraries
from detsdk._random import lock_state
from detsdk._system.environ import exported_variables
from detsdk._system.subprocesses import Job, run_all
from detsdk._values.flatten import Leaves
from detsdk.errors import describe

_INSIDE = "_DETSDK_VERIFYING"
# Nothing is imported before the path is this process's, nor NumPy before the lock.
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from detsdk._verify.calls.child_main import main; main(sys.argv[1])"
)


@dataclass(frozen=True)
class Request:
    variables: Mapping[str, str]
    threads: int | None = None
    #: For a function that draws: the seed, set just before the call.
    seed: int | None = None


@dataclass(frozen=True)
class Answer:
    leaves: Leaves


def call(
    fn: Function,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    request: Request,
    used: Mapping[str, Library],
    seconds: float,
) -> Answer:
    if _INSIDE in os.environ:  # a module that calls verify() while it is imported
        raise CheckSkippedError("This process was itself started by verify().")
    header = {
        "lock": _lock_options(),
        "threads": request.threads,
        "seed": request.seed,
        "settings": {name: library.runtime.settings() for name, library in used.items()},
    }
    variables = {**exported_variables(), _INSIDE: "1"}
    for library in used.values():
        variables.update(library.runtime.variables())
    with tempfile.TemporaryDirectory(prefix="detsdk-") as folder:
        Path(folder, "header").write_bytes(pickle.dumps(header))
        Path(folder, "call").write_bytes(packed((fn, args, dict(kwargs))))
        command = [sys.executable, "-c", _START, folder, *map(os.path.abspath, sys.path)]
        job = Job(command, seconds, is_confined=False, variables={**variables, **request.variables})
        [outcome] = run_all([job])
        answer = Path(folder, "answer")
        if not answer.exists():
            raise CheckSkippedError(f"The fresh interpreter {outcome.failure or 'ended early'}.")
        result = pickle.loads(answer.read_bytes())  # our own child wrote it
    if isinstance(result, str):
        raise CheckSkippedError(result)
    return Answer(result)


def packed(value: object) -> bytes:
    """Closures and notebook functions go by value."""
    import cloudpickle

    libraries = computing_libraries().values()

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            reduced = (library.runtime.reduce(value) for library in libraries)
            return next(filter(None, reduced), None) or super().reducer_override(value)

    file = io.BytesIO()
    try:
        Pickler(file).dump(value)
    except Exception as error:
        reason = describe(error)[:200].rstrip(".")
        raise CheckSkippedError(f"It cannot be sent to another process: {reason}.") from error
    return file.getvalue()


def _lock_options() -> dict[str, Any] | None:
    if lock_state.settings is None:
        return None
    return {k: v for k, v in asdict(lock_state.settings).items() if k in OPTIONS and v is not None}
