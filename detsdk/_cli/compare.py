"""`detsdk compare`."""

from pathlib import Path

import typer

from detsdk._cli import console, flags

_TRACE = typer.Argument(..., metavar="TRACE", hidden=True)


def compare(
    first: Path = _TRACE, second: Path = _TRACE, output: flags.PageFormat = flags.PAGE_FORMAT
) -> int:
    """Say where two saved runs diverge.

    Each TRACE is a file that `detsdk verify --trace` has saved.
    """
    from detsdk._verify.programs.trace_comparison import compare_saved

    with console.working(output):
        console.show_progress("comparing the traces")
        report = compare_saved((first, second))
    return console.show_verdict(report, output)
