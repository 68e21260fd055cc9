"""Running scripts in other processes, where a model that crashes or hangs does no harm."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from detsdk._libraries import loaded_libraries
from detsdk._python.modules import is_user_file, location
from detsdk._system import STARTUP_FOLDER
from detsdk._system.subprocesses import Child, Job, describe_exit, run, unlocked_environment
from detsdk._verify.calls.shrinking import worker
from detsdk._verify.calls.shrinking.script import FAILS, SCRIPT

_QUIET = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": "1"}
_POLL = 0.002  # seconds


class NoResultError(Exception):
    """A script has raised, crashed or taken too long."""


def _library_path() -> str:
    """Where this process has found its libraries, without the user's own code."""
    files = (location(each.module.partition(".")[0]) for each in loaded_libraries())
    homes = {os.path.abspath(os.path.join(each, "..", "..")) for each in files if each}
    folders = (os.path.abspath(each) for each in sys.path if each != STARTUP_FOLDER)
    kept = (e for e in folders if e in homes or not is_user_file(os.path.join(e, SCRIPT)))
    return os.pathsep.join(kept)


class Runner(ExitStack):
    """Keeps a process for each set of environment variables, so that a library is imported once."""

    def __init__(self) -> None:
        super().__init__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="detsdk-")))
        self._output = self.enter_context((self._folder / "output").open("wb"))
        self._workers: dict[frozenset[tuple[str, str]], tuple[Child, Path]] = {}
        self._count, self._variables = 0, {**_QUIET, "PYTHONPATH": _library_path()}

    def _new_path(self) -> Path:
        self._count += 1
        return self._folder / str(self._count)

    @contextmanager
    def written(self, files: Mapping[str, bytes]) -> Iterator[Path]:
        """The script's path, while the files exist."""
        (folder := self._new_path()).mkdir()
        try:
            for name, data in files.items():
                (folder / name).write_bytes(data)
            yield folder / SCRIPT
        finally:
            shutil.rmtree(folder)

    def outputs(
        self, script: Path, function: str, variables: Mapping[str, str], seconds: float
    ) -> list[Any]:
        """What a function of the script returns."""
        key = frozenset(variables.items())
        if key not in self._workers:
            self._workers[key] = self._started(variables)
        child, request = self._workers[key]
        answer, draft = script.with_name(f"{function}.npz"), script.with_name("request")
        draft.write_text(
            json.dumps({"script": str(script), "function": function, "answer": str(answer)})
        )
        draft.replace(request)
        deadline = time.monotonic() + seconds
        while request.exists():
            if (status := child.wait(_POLL)) is not None or time.monotonic() > deadline:
                del self._workers[key]
                child.close()
                ending = "takes too long" if status is None else describe_exit(status)
                raise NoResultError(f"it {ending}")
        if (error := Path(f"{answer}.error")).exists():
            raise NoResultError(
                f"it raises {' '.join(error.read_text('utf-8').split())[:300].rstrip('.')}"
            )
        with np.load(answer) as arrays:
            return [arrays[f"arr_{number}"] for number in range(len(arrays))]

    def _started(self, variables: Mapping[str, str]) -> tuple[Child, Path]:
        request = self._new_path()
        command = [sys.executable, worker.__file__, str(request)]
        environment = {**unlocked_environment(), **self._variables, **variables}
        child = Child(command, environment, self._output, self._output, str(self._folder))
        self.callback(lambda: child.close() if (child, request) in self._workers.values() else None)
        return child, request

    def reproduces(self, files: Mapping[str, bytes], seconds: float) -> bool:
        """Whether a whole script fails in a fresh process, and by its own comparison."""
        with self.written(files) as script:
            command = [sys.executable, worker.__file__, "--script", str(script)]
            # It starts in an empty folder, but keeps the caches of compilers.
            variables = {**self._variables, "TMPDIR": tempfile.gettempdir()}
            result = run(Job(command, seconds, variables=variables))
        lines = result.stdout.splitlines()
        has_failed = (result.failure or "").startswith(describe_exit(1))
        return has_failed and any(line.startswith(f"{FAILS}: ") for line in lines)
