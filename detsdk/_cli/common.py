"""What the commands share: options, the program to run, and how they end."""

import enum
import json
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn, Optional, Union

import typer

from detsdk._lock.program import Program
from detsdk._render.report import JSON_FORMAT, Report
from detsdk._render.text import printable
from detsdk.errors import UsageError

if TYPE_CHECKING:
    from detsdk._verify.report import VerifyReport

EXIT_FAILED, EXIT_USAGE, EXIT_PROGRAM = 1, 2, 3


class Format(str, enum.Enum):
    text = "text"
    json = "json"


class PageFormat(str, enum.Enum):
    text = "text"
    json = "json"
    html = "html"


AnyFormat = Union[Format, PageFormat]

PAGE_FORMAT = typer.Option(
    "text", "--format", help="With json or html, stdout holds one object or page."
)
FORMAT = typer.Option("text", "--format", help="With json, stdout holds one JSON object.")
WORDS = typer.Argument(
    None, metavar="SCRIPT [ARGS] | -m MODULE [ARGS] | -- COMMAND", show_default=False
)
MODULE = typer.Option(False, "-m", help="Run a module, as `python -m` does.")
SEED = typer.Option(
    None, metavar="N", help="0 to 2**32 - 1. Default: DETSDK_SEED, [tool.detsdk], 0."
)
THREADS = typer.Option(None, metavar="N", help="Threads in every pool. Default: the usable cores.")
OPS = typer.Option(None, metavar="raise|warn", help="At an operation with no deterministic kernel.")
SKIP = typer.Option(
    None, metavar="NAME", help="Leave a group, library or control alone. Repeatable."
)
STRICT = typer.Option(False, "--strict", help="Fail at late settings, drift and known faults.")
PORTABLE = typer.Option(False, "--portable", help="The same bits on any x86-64 CPU with AVX2.")
PYTHON = typer.Option(None, metavar="EXE", help="Another interpreter, 3.6 or later.")
ADVISORIES = typer.Option(None, metavar="FOLDER", help="Advisories of your own. Repeatable.")


def check_working_directory() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise UsageError("The working directory has been deleted. Change to another.") from None


def clean_up_when_terminated() -> None:
    """As an exception, so that running children and temporary files go too."""
    for name in "SIGTERM", "SIGHUP":
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        # As in a background job. Children would inherit that, and could not be ended gently.
        signal.signal(signal.SIGINT, lambda *_: None)


def show_progress(label: Optional[str]) -> None:
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        text = printable(f"detsdk: {label} ...")[:width] if label else ""
        print(f"\r{'':{width}}\r{text}", end="", file=sys.stderr, flush=True)


def set_lock_options(
    seed: Optional[str],
    threads: Optional[str],
    ops: Optional[str],
    skip: Optional[list[str]],
    strict: bool,
    portable: bool,
) -> None:
    from detsdk._lock.launch import set_options

    check_working_directory()
    skipped = ",".join(skip) if skip else None
    set_options(
        {
            "seed": seed,
            "threads": threads,
            "ops": ops,
            "skip": skipped,
            "strict": "1" if strict else None,
            "portable": "1" if portable else None,
        }
    )


def is_command(words: list[str]) -> bool:
    return sys.argv[-len(words) - 1] == "--"  # the parser drops it


def program_in(words: Optional[list[str]], is_module: bool) -> Program:
    if not words:
        raise UsageError("Name what to run: script.py, -m module, or -- and a command.")
    if is_module:
        return Program.module(words)
    return Program.any_command(words) if is_command(words) else Program.script(words)


def rendered(report: Report, output: AnyFormat) -> str:
    if output == "json":
        return json.dumps(report.to_dict(), indent=2, allow_nan=False)
    return str(report)


def show(text: str) -> None:
    encoding = sys.stdout.encoding or "ascii"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def finish_verification(report: "VerifyReport", output: PageFormat) -> NoReturn:
    show(report._as_page() if output is PageFormat.html else rendered(report, output))
    raise typer.Exit(0 if report.ok else EXIT_FAILED)


def fail(error: Exception, status: int, output: AnyFormat) -> NoReturn:
    print(f"detsdk: error: {printable(str(error))}", file=sys.stderr)
    if output == "json":
        print(json.dumps({"format": JSON_FORMAT, "ok": False, "error": str(error)}))
    raise typer.Exit(status)


@contextmanager
def usage_errors(output: AnyFormat = Format.text) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        fail(error, EXIT_USAGE, output)
