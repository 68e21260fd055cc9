"""What the commands print, and the exit statuses with which they end."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from detsdk._render.report import JSON_FORMAT, Report
from detsdk._render.text import printable
from detsdk.errors import DeterminismWarning, DetsdkError, ProgramError, ProgramTimeoutError

if TYPE_CHECKING:
    from detsdk._verify.report import VerifyReport

EXIT_FAILED, EXIT_USAGE, EXIT_PROGRAM = 1, 2, 3


def show(text: str) -> None:
    """Print a result, whatever the terminal's encoding."""
    encoding = sys.stdout.encoding or "ascii"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def remark(text: str) -> None:
    """Print one line that is no part of the result."""
    print(f"detsdk: {printable(text)}", file=sys.stderr)


def show_warning(message: Warning | str, category: type[Warning], *_: object) -> None:
    """Print a warning without a line of detsdk's source."""
    label = "warning" if issubclass(category, DeterminismWarning) else category.__name__
    for line in str(message).split("\n"):
        remark(f"{label}: {line}")


def show_progress(label: str | None) -> None:
    """On a terminal, say what is being done. None clears the line."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        text = printable(f"detsdk: {label} ...")[:width] if label else ""
        print(f"\r{'':{width}}\r{text}", end="", file=sys.stderr, flush=True)


def rendered(report: Report, output: str) -> str:
    """The report as "json", "markdown" or "text"."""
    if output == "markdown":
        from detsdk._render.markdown import to_markdown

        return to_markdown(report._document())
    if output == "json":
        return json.dumps(report.to_dict(), indent=2, allow_nan=False)
    return str(report)


def show_verdict(report: VerifyReport, output: str) -> int:
    """Print the report, and return the exit status that it calls for."""
    show(report._as_page() if output == "html" else rendered(report, output))
    return 0 if report.ok else EXIT_FAILED


@contextmanager
def working(output: str = "text") -> Iterator[None]:
    """A block of work: its progress line is cleared, and its error printed and made a status."""
    try:
        try:
            yield
        finally:
            show_progress(None)
    except DetsdkError as error:
        if isinstance(error, ProgramError):
            sys.stderr.write(error.stderr)
        remark(f"error: {DetsdkError.__str__(error)}")  # without the end of stderr again
        if isinstance(error, ProgramError) and not isinstance(error, ProgramTimeoutError):
            remark("Nothing was verified. Fix the program's own error, then verify again.")
        if output == "json":
            answer = {"ok": False, "error": error.message, "code": error.code}
            print(json.dumps({"format": JSON_FORMAT, **answer}))
        raise typer.Exit(EXIT_PROGRAM if isinstance(error, ProgramError) else EXIT_USAGE) from None
