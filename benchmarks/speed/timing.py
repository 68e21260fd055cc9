"""The kinds of thing that are timed: a whole process, and a call in a process that stays."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Union

# A user's Python keeps its bytecode, and has to restart to fix hash order.
_DROPPED = ("PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED", "DETSDK_")
_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
#: Idle OpenMP threads spin for a while, which would slow the other side down.
_SETTLING = 0.03


class Sample(NamedTuple):
    seconds: float
    #: How far the peak has risen since the work was set up.
    megabytes: float = 0.0
    #: What it has added to a receipt.
    written: int = 0


class Process:
    def __init__(self, *arguments: str, script: str = "") -> None:
        self._arguments, self._script = arguments, script

    @contextmanager
    def started(self, folder: Path) -> Iterator[Callable[[], Sample]]:
        script = folder / f"script{id(self)}.py"
        script.write_text(self._script)
        command = [sys.executable, *(self._arguments or [str(script)])]

        def run() -> Sample:
            start = time.perf_counter()
            result = subprocess.run(command, cwd=folder, env=_ENVIRONMENT, capture_output=True)
            # An audit that has found something exits with 1.
            if result.returncode not in (0, "audit" in command) or b"Traceback" in result.stderr:
                sys.exit(result.stderr.decode())
            return Sample(time.perf_counter() - start)

        run()
        yield run


class Repeated:
    """Several runs of a process, timed as one."""

    def __init__(self, process: Process, count: int) -> None:
        self._process, self._count = process, count

    @contextmanager
    def started(self, folder: Path) -> Iterator[Callable[[], Sample]]:
        with self._process.started(folder) as run:
            yield lambda: Sample(sum(run().seconds for _ in range(self._count)))


class Call:
    """A function of work.py, which sets the work up and returns what is timed."""

    def __init__(self, function: str, variables: dict | None = None, **options: object) -> None:
        self._request = json.dumps([function, options])
        self._environment = {**_ENVIRONMENT, **(variables or {})}

    @contextmanager
    def started(self, folder: Path) -> Iterator[Callable[[], Sample]]:
        command = [sys.executable, str(Path(__file__).with_name("work.py")), self._request]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        environment = self._environment
        with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as worker:

            def run() -> Sample:
                time.sleep(_SETTLING)
                print(file=worker.stdin, flush=True)
                if not (answer := worker.stdout.readline()):
                    sys.exit(f"{self._request} has failed.")
                return Sample(*json.loads(answer))

            run()
            yield run


Side = Union[Process, Repeated, Call]
