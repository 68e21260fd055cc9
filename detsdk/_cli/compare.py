from pathlib import Path

import typer

from detsdk._cli import common

_TRACE = typer.Argument(..., metavar="TRACE", show_default=False)


def compare(
    first: Path = _TRACE, second: Path = _TRACE, output: common.PageFormat = common.PAGE_FORMAT
) -> None:
    """Compare two runs that `detsdk verify --trace` has saved, and say where they part."""
    from detsdk._verify.programs.trace_comparison import compare_saved

    common.clean_up_when_terminated()
    with common.usage_errors(output):
        common.show_progress("comparing the traces")
        try:
            report = compare_saved((first, second))
        finally:
            common.show_progress(None)
    common.finish_verification(report, output)
