"""The command line: one file a command, each of which parses, calls and prints."""

from __future__ import annotations

import signal
import sys
import warnings

import typer

import detsdk
from detsdk._cli import audit, compare, pin, recipes, run, verify
from detsdk._render.text import printable
from detsdk.errors import DeterminismWarning

# Everything after the program's name belongs to the program.
_PASS_ON = {"allow_interspersed_args": False}

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run", context_settings=_PASS_ON)(run.run)
app.command("audit")(audit.audit)
app.command("pin")(pin.pin)
app.command("recipes")(recipes.recipes)
app.command("verify", context_settings=_PASS_ON)(verify.verify)
app.command("compare")(compare.compare)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"detsdk {detsdk.__version__}")
        raise typer.Exit


@app.callback(no_args_is_help=True)
def _options(
    version: bool = typer.Option(
        False,
        "--version",
        callback=_print_version,
        is_eager=True,
        help="Show the version and exit.",
    ),
) -> None:
    """Make machine-learning programs give the same bits every time.

    Exit status: 0 ok, 1 a finding or a failed check, 2 bad usage or input, 3 your program failed.
    """


def _show_warning(message: Warning | str, category: type[Warning], *_: object) -> None:
    label = "warning" if issubclass(category, DeterminismWarning) else category.__name__
    for line in str(message).split("\n"):
        print(f"detsdk: {label}: {printable(line)}", file=sys.stderr)


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Older typers end Ctrl-C with status 1, which here means a finding.
        signal.signal(signal.SIGINT, lambda number, _: sys.exit(128 + number))
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    app(prog_name="detsdk")
