"""The exceptions and the warning, and the wording that several errors share."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import NamedTuple


class DetsdkError(Exception):
    """The root of every error that detsdk raises.

    Attributes:
        message: What went wrong, and what to do about it.
        code: The error's slug, which is its heading in the list of messages.
    """

    def __init__(self, message: str, *, code: str = "") -> None:
        super().__init__(message)
        self.message, self.code = message, code

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]" if self.code else self.message


class DeterminismWarning(UserWarning):
    """A warning that the program may not repeat, or may not be right.

    Its text begins with its slug, so `warnings.filterwarnings("ignore", "seed-overridden")` and
    `-W ignore:seed-overridden` silence that kind alone.

    Attributes:
        code: The warning's slug, which is its heading in the list of messages.
    """

    def __init__(self, message: str, *, code: str = "") -> None:
        super().__init__(f"{code}: {message}" if code else message)
        self.code = code


class Message(NamedTuple):
    """Something to warn of, or to raise under `strict`, with its slug."""

    text: str
    code: str

    def format(self, *values: object) -> Message:
        """Return the message with its `{}` filled in."""
        return self._replace(text=self.text.format(*values))


class UsageError(DetsdkError, ValueError):
    """Bad input. Nothing has been changed."""


class UsageTypeError(UsageError, TypeError):
    """Bad input that plain Python would answer with a TypeError."""


class WriteRefusedError(UsageError):
    """A verified program was ended, because one of its writes could not be kept aside."""


class ProgramError(DetsdkError):
    """The program under `verify` has failed, so nothing is known of whether it repeats.

    Attributes:
        stderr: The end of what the program wrote to its standard error.
    """

    def __init__(self, message: str, stderr: str = "", *, code: str = "") -> None:
        super().__init__(message, code=code)
        self.stderr = stderr
        self.__notes__ = [stderr] if stderr else []  # a traceback shows these

    def __str__(self) -> str:
        ends = [f"Its stderr ends with: {line}" for line in self.stderr.strip().splitlines()[-1:]]
        return str(DetsdkError(" ".join([self.message, *ends]), code=self.code))


class ProgramTimeoutError(ProgramError):
    """The program under `verify` has run out of time."""


class UnsavableError(DetsdkError):
    """A generator does not give out its state. The message says why."""


def end_without_traceback(expected: UsageError) -> None:
    """Print only its text, if this error ends the program. Unlike sys.exit, code can catch it."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if error is not expected:
            previous(kind, error, trace)
            return
        print(f"detsdk: error: {error}", file=sys.stderr)
        sys.exit(2)

    if not hasattr(sys, "ps1"):
        sys.excepthook = hook


def suggestion(name: str, known: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """Return the known name that `name` is probably a slip for."""
    import difflib

    return next(iter(difflib.get_close_matches(name, list(known), 1, cutoff)), None)


def choices_hint(name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = suggestion(name, known)
    return f"Did you mean {close!r}?" if close else f"Choose from: {', '.join(known)}."


def refuse_unknown(function: str, unknown: Mapping[str, object], known: Iterable[str]) -> None:
    for name in unknown:
        message = f"{function}() has no option {name!r}. {choices_hint(name, known)}"
        raise UsageTypeError(message, code="unknown-option")


def describe(error: BaseException) -> str:
    """Return an exception on one line."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
