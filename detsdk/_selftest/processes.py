"""Running the cases in processes, side by side, and going on past a crash or a hang."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import detsdk
from detsdk._python.modules import is_user_file
from detsdk._selftest import child
from detsdk._selftest.catalogue import BENCHMARK, REPEATS, Case
from detsdk._system import subprocesses

_POLL = 0.05  # seconds
#: With no more jobs than this, imports take most of the time, so all programs share processes.
_FEW_JOBS = 4
#: Whether each of the processes that run a `repeats` case is locked.
SIDES = (True, True, False, False)


@dataclass(frozen=True)
class Answer:
    """What one process has made of one case."""

    case: Case
    is_locked: bool
    seconds: float
    value: Any = None
    skipped: str | None = None
    failure: str | None = None
    stderr: str = ""


@dataclass(frozen=True)
class Limits:
    """How many processes run at once, and the seconds for one case and for all."""

    jobs: int
    each: float
    total: float


@dataclass(frozen=True)
class _Order:
    cases: tuple[Case, ...]
    is_locked: bool = False

    @property
    def is_timed(self) -> bool:
        return self.cases[0].kind == BENCHMARK


def answers(cases: Sequence[Case], device: str, limits: Limits) -> Generator[Answer]:
    """Yield the answers as they come, until all have or the time is up."""
    waiting, running = _orders(cases, limits.jobs), list[_Process]()
    deadline = time.monotonic() + limits.total
    with tempfile.TemporaryDirectory(prefix="detsdk-") as root:
        try:
            while (waiting or running) and time.monotonic() < deadline:
                while waiting and len(running) < (1 if waiting[0].is_timed else limits.jobs):
                    running.append(_Process(waiting.pop(0), device, root))
                time.sleep(_POLL)
                for process in list(running):
                    yield from process.poll(limits.each)
                    if process.is_over:
                        running.remove(process)
                        if left := process.unanswered:
                            place = len(waiting) if process.order.is_timed else 0
                            waiting.insert(place, replace(process.order, cases=left))
        finally:
            with subprocesses.undisturbed():
                for process in running:
                    process.child.close()


def _orders(cases: Sequence[Case], jobs: int) -> list[_Order]:
    """The fresh ones first, which take longest, and the benchmarks last."""
    groups: dict[object, list[Case]] = {}
    for case in sorted(cases, key=lambda each: (each.kind == BENCHMARK, not each.fresh)):
        is_apart = jobs > _FEW_JOBS and case.kind != BENCHMARK
        key = case if case.fresh else (case.kind, is_apart and case.program)
        groups.setdefault(key, []).append(case)
    return [
        _Order(tuple(group), is_locked)
        for group in groups.values()
        for is_locked in (SIDES if group[0].kind == REPEATS else [False])
    ]


class _Process:
    def __init__(self, order: _Order, device: str, root: str) -> None:
        self.order, self.is_over = order, False
        self._folder = folder = Path(tempfile.mkdtemp(dir=root))
        self._answered, self._since = 0, time.monotonic()
        # Copies, since detsdk takes what is inside its package for its own code.
        work, copies = folder / "work", {e.program.parent: e.library for e in order.cases}
        for source, library in copies.items():
            shutil.copytree(source, work / f"{library}-cases", copy_function=shutil.copyfile)
            (work / f"{library}-cases").chmod(0o700)
        (temporary := folder / "tmp").mkdir()
        written = {
            "device": device,
            "is_locked": order.is_locked,
            "folders": [str(work / f"{library}-cases") for library in copies.values()],
            "cases": [
                {
                    "module": case.program.stem,
                    "function": case.function,
                    "calls": case.calls if case.kind == REPEATS else 0,
                    "controls": case.controls,
                }
                for case in order.cases
            ],
        }
        (folder / "order.json").write_text(json.dumps(written), encoding="utf-8")
        command = subprocesses.command_to_call(child.main, str(folder / "order.json"))
        with (folder / "output").open("wb") as output:
            variables = _environment(device, str(temporary))
            self.child = subprocesses.Child(command, variables, output, output, str(work))

    @property
    def unanswered(self) -> tuple[Case, ...]:
        return self.order.cases[self._answered :]

    def poll(self, limit: float) -> Iterator[Answer]:
        """Yield the new answers. The case at which the process has ended or hung has failed."""
        status = self.child.wait(0)
        while (file := self._folder / f"{self._answered}.json").exists():
            yield self._answer(**json.loads(file.read_bytes()))
        seconds = time.monotonic() - self._since
        if status is None and seconds < limit:
            return
        self.child.close()
        self.is_over = True
        if self.unanswered:
            late = f"did not finish in {limit:g} s"
            how = late if status is None else subprocesses.describe_exit(status)
            yield self._answer(seconds=seconds, failure=f"its process {how}")

    def _answer(self, **fields: Any) -> Answer:
        answer = Answer(self.unanswered[0], self.order.is_locked, **fields)
        self._answered, self._since = self._answered + 1, time.monotonic()
        if not answer.failure:
            return answer
        with (self._folder / "output").open("rb") as output:
            return replace(answer, stderr=subprocesses.stderr_tail(output) + answer.stderr)


def _environment(device: str, temporary: str) -> dict[str, str]:
    own = subprocesses.unlocked_environment()
    variables = {name: value for name, value in own.items() if not name.startswith("DETSDK_")}
    path = [os.path.abspath(each) for each in own.get("PYTHONPATH", "").split(os.pathsep) if each]
    if _is_checkout():  # so that the cases' own children find it
        path.insert(0, str(Path(detsdk.__file__).parents[1]))
    return {
        **variables,
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), temporary),
        **({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}),
        "PYTHONPATH": os.pathsep.join(path),
        "PYTHONHASHSEED": "0",  # what varies without the lock must be the device's doing
        "OMP_NUM_THREADS": "1",
    }


def _is_checkout() -> bool:
    return is_user_file(str(Path(detsdk.__file__).parents[1]))
