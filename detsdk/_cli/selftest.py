"""`detsdk selftest`."""

import enum
from pathlib import Path
from typing import Optional

import typer

from detsdk._cli import console, flags
from detsdk._system.cpus import allowed_cpus
from detsdk._system.files import check_working_directory


class Device(str, enum.Enum):
    """What the cases compute on."""

    cuda = "cuda"
    cpu = "cpu"


_DEVICE = typer.Option("cuda", help="The CPU runs the same cases at a small size.")
_OUT = typer.Option("selftest.json", metavar="FILE", help="The evidence file to write.")
_ONLY = typer.Option(None, metavar="PATTERN", help="Cases whose names hold this glob. Repeatable.")
_LIST = typer.Option(False, "--list", help="Name the cases, and run none.")
_JOBS = typer.Option(
    None, min=1, metavar="N", help="Processes at a time. By default one for each CPU, up to 16."
)
_TIMEOUT = typer.Option(450, min=1, metavar="SECONDS", help="The limit for the whole run.")
_CASE_TIMEOUT = typer.Option(180, min=1, metavar="SECONDS", help="The limit for one case.")


def selftest(
    device: Device = _DEVICE,
    out: str = _OUT,
    only: Optional[list[str]] = _ONLY,
    is_listing: bool = _LIST,
    jobs: Optional[int] = _JOBS,
    timeout: int = _TIMEOUT,
    case_timeout: int = _CASE_TIMEOUT,
    output: flags.Format = flags.FORMAT,
) -> int:
    """Check on this machine's GPU that the lock does what it says.

    Small programs run with and without the lock, and benchmarks measure its cost. It needs no
    network, and goes on past a failure. Exit status 1 means that a case failed, or that none ran.
    """
    from detsdk._selftest import api, catalogue
    from detsdk._selftest.processes import Limits

    with console.working(output):
        check_working_directory()
        cases = catalogue.chosen(only or ())
        if is_listing:
            console.show("\n".join(case.name for case in cases))
            return 0
        limits = Limits(jobs or min(len(allowed_cpus()), 16), case_timeout, timeout)
        report = api.selftest(cases, device.value, Path(out), limits, console.show_progress)
    console.show(console.rendered(report, output))
    console.remark(f"wrote {out}.")
    return 0 if report.ok else console.EXIT_FAILED
