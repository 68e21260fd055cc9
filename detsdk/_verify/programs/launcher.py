"""The environments in which a verified program starts, with the lock and without it."""

from __future__ import annotations

import os
import pickle
import warnings
from collections.abc import Iterable, Mapping

from detsdk._config.settings import OPTION_VARIABLES
from detsdk._lock.launch import locked_environment
from detsdk._system import MARK_VARIABLE, PRIVATE_PREFIX, saved_environment
from detsdk._system.subprocesses import (
    Job,
    command_to_call,
    run,
    unlocked_environment,
)
from detsdk.errors import DeterminismWarning, DetsdkError

_SECONDS = 120


class Launcher:
    """What `detsdk run` would give a program, whatever has been done to the calling process."""

    def __init__(self, variables: Mapping[str, str], *, owns_process: bool = False) -> None:
        own = {k: v for k, v in unlocked_environment().items() if not k.startswith(PRIVATE_PREFIX)}
        #: The environment of a plain `python script.py`.
        self.plain = {**own, **variables}
        # Working it out changes `os.environ`, which a caller's threads share, and a lock alters it.
        self._needs_child = not (owns_process and own == dict(os.environ))

    def locked(
        self, skip: Iterable[str] | None = None, more: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """The environment under the lock, with `skip` and `more` in place of the user's."""
        skipped = {} if skip is None else {OPTION_VARIABLES["skip"]: ",".join(skip)}
        given = {**self.plain, **skipped, **(more or {})}
        return (_from_child if self._needs_child else _from_here)(given)


def _from_here(environment: Mapping[str, str]) -> dict[str, str]:
    restore = saved_environment()
    try:
        os.environ.update(environment)
        return locked_environment()
    finally:
        restore()


def _from_child(environment: Mapping[str, str]) -> dict[str, str]:
    command = command_to_call(_print_environment)
    result = run(Job(command, _SECONDS, is_confined=False, environment=environment))
    if result.failure:
        message = f"The Python that prepares the lock {result.failure}. Try `detsdk run`."
        raise DetsdkError(message, code="launcher-failed")
    answer, said = pickle.loads(
        bytes.fromhex(result.stdout.rpartition(PRIVATE_PREFIX)[2].split()[0])
    )
    for warning in said:
        warnings.warn(warning, stacklevel=1)
    if isinstance(answer, DetsdkError):
        raise answer
    return {name: value for name, value in answer.items() if name != MARK_VARIABLE}


def _print_environment() -> None:
    """Print the answer after a mark, since a `sitecustomize` may print too."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            answer: object = locked_environment()
        except DetsdkError as error:
            answer = error
    said = [each.message for each in caught if issubclass(each.category, DeterminismWarning)]
    print(PRIVATE_PREFIX, pickle.dumps((answer, said)).hex())
