"""The releases of a package that can be installed, as the user's own pip sees them."""

from __future__ import annotations

import importlib.util
import re
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from packaging.version import Version

from detsdk._system.subprocesses import Job, run_all
from detsdk.errors import UsageError

_TIME_LIMIT_S = 120


class UnlistedError(UsageError):
    """The index is out of reach, or has no final release of the package."""


def available(package: str, python: str) -> list[Version]:
    """Final releases for this Python and platform: those with wheels, if any has one."""
    command = [*_pip(), "index", "versions", f"--python-version={python}", "--no-input"]
    for only_wheels in ["--only-binary=:all:"], []:
        job = Job([*command, *only_wheels, "--", package], _TIME_LIMIT_S, is_confined=False)
        [outcome] = run_all([job])
        if listed := re.search(r"^Available versions: (.+)", outcome.stdout, re.MULTILINE):
            texts = [text.strip().partition("+")[0] for text in listed[1].split(",")]
            return sorted({each for each in map(Version, texts) if not each.is_prerelease})
    raise UnlistedError(
        f"Cannot list the releases of {package}: `pip index versions` "
        f"{outcome.failure or 'listed none'}."
    )


def suits(package: str, version: Version, python: str) -> bool:
    """Some mirrors do not say which Pythons a file is for, so ask the release's own metadata."""
    with tempfile.TemporaryDirectory() as folder:
        options = (
            "--dry-run",
            "--no-deps",
            "--only-binary=:all:",
            "--no-input",
            f"--target={folder}",
        )
        command = [
            *_pip(),
            "install",
            *options,
            f"--python-version={python}",
            f"{package}=={version}",
        ]
        [outcome] = run_all([Job(command, _TIME_LIMIT_S, is_confined=False)])
    return "requires a different Python" not in outcome.stderr


def _pip() -> list[str]:
    """Without the working directory on the path. uv's environments have only the bundled pip."""
    start = "import runpy, sys; sys.path[:] = filter(None, [sys.argv.pop(1), *sys.path]); "
    start += "runpy.run_module('pip', run_name='__main__')"
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-c", start, ""]
    for wheel in Path(sysconfig.get_path("stdlib")).glob("ensurepip/_bundled/pip-*.whl"):
        return [sys.executable, "-c", start, str(wheel)]
    if program := shutil.which("pip") or shutil.which("pip3"):
        return [program]
    raise UsageError("Pinning asks pip which releases there are, and there is no pip. Install it.")
