"""What a statement takes in that its text does not show: global generators, files, entropy."""

from __future__ import annotations

import contextlib
import functools
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_64_hexdigest

from detsdk._libraries.python.activity import log_files
from detsdk._python.patches import Patch
from detsdk._run_context.program_code import is_program_file
from detsdk._run_context.run_config import shown_path
from detsdk._tracing import events
from detsdk._tracing.digests import of_file
from detsdk._tracing.events import Value
from detsdk._tracing.statement_run import StatementRun

if TYPE_CHECKING:
    from detsdk._tracing.tracer import Tracer

_LARGEST_FILE, _LARGEST_POISONED = 64 << 20, 64 << 20  # bytes
#: Audit events, by what they tell of the statement.
_HINTS = {
    "subprocess.Popen": "command",
    "os.system": "command",
}
_DEVICES = ("/dev/", "/proc/", "/sys/")
_NAMING = ("tempfile", "multiprocessing", "uuid", "detsdk")

#: An audit hook cannot be removed, so all tracers share one.
_active: list[Surroundings] = []


@functools.cache
def _listen() -> None:
    def hook(event: str, args: tuple[Any, ...]) -> None:
        if _active and (event in _HINTS or event == "open" or event.startswith("tempfile.")):
            _active[-1].on_audit(event, args)

    sys.addaudithook(hook)


class Surroundings:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._generators: dict[str, Value] = {}
        self._poison = 1 + os.urandom(1)[0] % 100 + os.urandom(1)[0] / 256
        self._undo = ExitStack()

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        _listen()
        _active.append(self)
        with self._undo:
            self._undo.callback(_active.remove, self)
            for owner, name in (os, "urandom"), (random, "_urandom"):
                self._undo.callback(Patch(owner, name, self._noting_entropy).undo)
            yield

    def _running(self) -> StatementRun | None:
        return None if self._tracer.is_busy() else self._tracer.thread.running

    def _noting_entropy(self, original: Callable[[int], bytes]) -> Callable[[int], bytes]:
        @functools.wraps(original)
        def urandom(size: int) -> bytes:
            frame: Any = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__") in ("random", "secrets"):
                frame = frame.f_back
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if (running := self._running()) and package not in _NAMING:
                running.facts["entropy"] = True
            return original(size)

        return urandom

    def poison(self, value: Any) -> None:
        """What `np.empty` leaves in memory may agree by luck, so each run fills it its own way."""
        is_plain = type(value).__name__ == "ndarray" and value.base is None
        if is_plain and value.dtype.kind in "fc" and value.nbytes <= _LARGEST_POISONED:
            value.fill(self._poison)

    def note_draws(self, running: StatementRun) -> None:
        """Whatever has moved a global generator since the last look is this statement's doing."""
        prints, generators = self._tracer.prints, {"random": random.random.__self__}  # type: ignore[attr-defined]
        for tracing in prints.tracings:
            generators.update(tracing.global_generators())
        for label, generator in generators.items():
            name = f"the global generator of {label}"
            before, now = self._generators.get(name), prints.of_generator(generator)
            if now is None or now == before:
                continue
            self._generators[name] = now
            seen = (*running.reads.values(), *running.writes.values())
            is_seeded = "seeds" in running.writes
            if (before or is_seeded) and all(each.identity != now.identity for each in seen):
                if before and not is_seeded:
                    running.reads.setdefault(name, before)
                running.writes[name] = now.flagged(events.CHANGED)

    def note_logs(self, running: StatementRun) -> None:
        for path in log_files():
            relative = shown_path(path, self._tracer.prints.home)
            running.writes[f"the file {relative}"] = of_file(relative, None)

    def on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event.startswith("tempfile."):
            self._tracer.prints.temporary.add(os.path.basename(os.fsdecode(args[0])))
        elif (running := self._running()) is None:
            return
        elif event in _HINTS:
            running.facts[_HINTS[event]] = True
        elif isinstance(args[0], (str, os.PathLike)) and not args[2] & (os.O_WRONLY | os.O_TRUNC):
            self.note_file(os.fsdecode(args[0]), is_written=False)

    def note_file(self, path: str, *, is_written: bool) -> None:
        tracer, running = self._tracer, self._running()
        if running is None or path.endswith((".py", ".pyc")):
            return
        # A missing file is an input too; the program's own call reports a bad path.
        with tracer.busy(), contextlib.suppress(OSError, ValueError):
            path = os.path.abspath(path)
            if not is_program_file(path) or path.startswith((*_DEVICES, tracer.folder)):
                return
            parts = (relative := shown_path(path, tracer.prints.home)).split(os.sep)
            shown = ("..." if each in tracer.prints.temporary else each for each in parts)
            name = f"the file {os.sep.join(shown)}"
            if is_written:
                running.writes[name] = of_file(relative, None)
            elif len(running.reads) < 100:
                running.reads[name] = of_file(relative, _digest(path))


def _digest(path: str) -> str | None:
    if not os.path.isfile(path):
        return "missing"
    if os.path.getsize(path) > _LARGEST_FILE:
        return None
    with open(path, "rb") as file:
        return xxh3_64_hexdigest(file.read())
