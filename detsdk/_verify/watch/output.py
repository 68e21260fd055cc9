"""The standard streams of a watched process."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

from detsdk._core.modules import is_user_file

STREAMS = {"stdout": 1, "stderr": 2}
_RELAYS = (
    "logging.",
    "pprint.",
    "loguru.",
    "rich.",
    "absl.logging.",
    "click.",
    "structlog.",
    "detsdk.",
)


_is_heard = True


def separate(folder: str) -> None:
    """Give a child files of its own, or its lines would mix with others' in a varying order."""
    for descriptor in STREAMS.values():
        # A descriptor may be closed, and a file may go, as the run ends.
        with contextlib.suppress(OSError):
            own = os.fstat(descriptor)
            for stream in STREAMS:
                files = f"{stream}-{os.getppid()}", stream
                paths = [os.path.join(folder, each) for each in files]
                if any(os.path.exists(p) and os.path.samestat(own, os.stat(p)) for p in paths):
                    path = os.path.join(folder, f"{stream}-{os.getpid()}")
                    new = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                    os.dup2(new, descriptor)
                    os.close(new)
                    break


def silence() -> None:
    """What a program says as it is interrupted is no result."""
    global _is_heard
    _is_heard = False
    for stream in sys.stdout, sys.stderr, sys.__stdout__:
        with contextlib.suppress(OSError, ValueError, AttributeError):  # it is closed
            stream.flush()  # type: ignore[union-attr]
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in STREAMS.values():
        os.dup2(nowhere, descriptor)


def _is_users_text() -> bool:
    """Whether the user's code is printing or logging it, and not a library."""
    frame: Any = sys._getframe(2)
    while frame and f"{frame.f_globals.get('__name__')}.".startswith(_RELAYS):
        frame = frame.f_back
    return frame is not None and is_user_file(frame.f_code.co_filename)


def _listen(stream: Any, on_write: Callable[[str], None]) -> None:
    original = stream.write

    def write(text: str) -> Any:
        count = original(text)
        on_write(text)
        return count

    stream.write = write


def copy_users_stderr(folder: str) -> None:
    """Only what the user's code prints or logs there is a result. Libraries say much else."""

    def on_write(text: str) -> None:
        if _is_heard and _is_users_text():
            with contextlib.suppress(FileNotFoundError):  # the run is over
                path = os.path.join(folder, f"said-{os.getpid()}")
                with open(path, "ab") as file:
                    file.write(text.encode(errors="backslashreplace"))

    if sys.stderr is not None:
        _listen(sys.stderr, on_write)


def watch_writes(on_output: Callable[[str, str, bool], None]) -> None:
    for name in STREAMS:
        if (stream := getattr(sys, name)) is not None:
            _listen(stream, lambda text, name=name: on_output(name, text, _is_users_text()))  # type: ignore[misc]
