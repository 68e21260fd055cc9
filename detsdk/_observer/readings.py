"""Recording the clock and memory readings that a process is handed, and handing them out again.

A reading is filed under the line that asks and the thread or task that runs it, so a replay does
not depend on the order in which threads and workers get their turns.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import mmap
import os
import struct
import sys
from collections.abc import Callable, Iterator

from xxhash import xxh3_64_intdigest

from detsdk._libraries import all_libraries
from detsdk._libraries.python import clocks
from detsdk._run_context.run_config import RunConfig

#: In a run's folder: the files of records, and the earlier run's keys and values, sorted by key.
RECORDED, REPLAYED = "readings", "replayed"
#: A key and a value. Unused records are zero.
RECORD = struct.Struct("=Qq")
_CLOCKS = vars(clocks)
_PER_FILE = 1 << 16
_NANOSECONDS = 10**9
#: These read the clock to wait or to sign a request, for which only the true time will do.
_NEEDS_TRUE_TIME = (
    *("detsdk.", "threading.", "queue.", "selectors.", "subprocess.", "multiprocessing."),
    *("concurrent.", "asyncio.", "socket.", "ssl.", "sched.", "uuid."),
    *("filelock.", "urllib3.", "botocore.", "google.auth.", "grpc."),
    *(f"{name}." for each in all_libraries() for name in each.needs_true_time),
)


class Readings:
    """Records each reading in a plain run, and hands out the recorded ones in a replay."""

    def __init__(self, config: RunConfig, thread_label: Callable[[], str]) -> None:
        """`thread_label` names the calling thread or task in a way that repeats."""
        self._folder, self._replay = config.folder, config.replay
        self._thread_label, self._leads = thread_label, {"time": config.lead}
        self._sites: dict[tuple[int, int], tuple[object, str | None]] = {}
        self._cursors: dict[int, Iterator[int]] = {}
        #: For each clock, how far its last replayed reading was from the true one.
        self._drift: dict[str, int] = {}
        self._keys = self._values = memoryview(b"").cast("q")
        if config.replay is not None:
            self._load()

    def begin_process(self, role: str) -> None:
        """Start new files, as a fork must."""
        self._role, self._count = role, itertools.count()
        self._files: dict[int, mmap.mmap] = {}

    def _load(self) -> None:
        with open(os.path.join(self._folder, REPLAYED), "rb") as file:
            if size := os.fstat(file.fileno()).st_size:
                table = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                self._keys = table[: size // 2].cast("Q")
                self._values = table[size // 2 :].cast("q")

    def hand_out(self, source: str, value: int) -> tuple[int, int, int]:
        """The reading to give, the origin that it is stretched from, and the factor."""
        site = self._site()
        if site is None:
            return value, 0, 1
        key = _key(self._role, self._thread_label(), source, site)
        lead = self._leads.get(source, 0)
        if (replay := self._replay) is None:
            self._record(key, value)
            return value + lead * _NANOSECONDS, 0, 1
        origin = replay.origins.get(source)
        shift = 0 if origin is None else replay.shift
        if (earlier := next(self._cursor(key), None)) is None:
            given = value + (0 if origin is None else self._drift.get(source, 0))
        else:
            given = earlier + shift * _NANOSECONDS
            self._drift[source] = given - value
        return given + lead * _NANOSECONDS, (origin or 0) + shift + lead, replay.scale

    def _site(self) -> str | None:
        """The caller's line, or None if the caller is to get the true reading."""
        frame = sys._getframe(2).f_back
        while frame is not None and frame.f_globals is _CLOCKS:
            frame = frame.f_back
        if frame is None:
            return None
        code = frame.f_code
        if code.co_name == "time" and frame.f_globals.get("__package__") == "asyncio":
            frame = frame.f_back or frame  # loop.time() is a clock like the others
            code = frame.f_code
        place = id(code), frame.f_lasti
        if place not in self._sites:
            module = str(frame.f_globals.get("__name__"))
            is_true = f"{module}.".startswith(_NEEDS_TRUE_TIME)
            # The code is kept so that its id stays its own.
            self._sites[place] = code, None if is_true else f"{module}:{frame.f_lineno}"
        return self._sites[place][1]

    def _cursor(self, key: int) -> Iterator[int]:
        if key not in self._cursors:
            start, end = bisect.bisect_left(self._keys, key), bisect.bisect(self._keys, key)
            self._cursors.setdefault(key, iter(self._values[start:end]))
        return self._cursors[key]

    def _record(self, key: int, value: int) -> None:
        """Store a reading in mapped memory, which needs no descriptor and survives a kill."""
        number, position = divmod(next(self._count), _PER_FILE)
        if number not in self._files:
            with contextlib.suppress(FileNotFoundError):  # the run is over
                self._files.setdefault(number, self._mapped(number))
            self._files.pop(number - 2, None)
        if (file := self._files.get(number)) is not None:
            RECORD.pack_into(file, position * RECORD.size, key, value)

    def _mapped(self, number: int) -> mmap.mmap:
        path = os.path.join(self._folder, f"{RECORDED}-{os.getpid()}-{number:09}")
        with open(path, "a+b") as file:
            file.truncate(_PER_FILE * RECORD.size)
            return mmap.mmap(file.fileno(), 0)


@functools.lru_cache(maxsize=4096)
def _key(*parts: str) -> int:
    return xxh3_64_intdigest(" ".join(parts).encode(errors="replace")) | 1
