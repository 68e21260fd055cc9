import enum

import typer

import detsdk
from detsdk._cli import common


class Severity(str, enum.Enum):
    error = "error"
    warning = "warning"
    notice = "notice"


_BUILDS = typer.Option(
    False, "--builds", help="Import every library in a child process, to see that it loads."
)
_FAIL_ON = typer.Option("error", help="The mildest severity that gives exit status 1.")


def audit(
    builds: bool = _BUILDS, fail_on: Severity = _FAIL_ON, output: common.Format = common.FORMAT
) -> None:
    """List the known faults of the installed builds, and their cures."""
    with common.usage_errors(output):
        report = detsdk.audit(builds=builds, fail_on=fail_on.value)
    common.finish(report, output)
