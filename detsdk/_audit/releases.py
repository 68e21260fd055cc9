"""The releases of a package that can be installed, as the user's own pip sees them."""

from __future__ import annotations

import importlib.util
import re
import sys
import tempfile

from packaging.version import Version

from detsdk._system.subprocesses import Job, ProcessResult, run
from detsdk.errors import UsageError

_TIME_LIMIT_S = 120
# `-m pip` would run a pip.py in the working directory.
_PIP = "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
_PIP += "runpy.run_module('pip', run_name='__main__')"


class UnlistedError(UsageError):
    """An error for an index that is out of reach, or has no final release of the package."""


def available(package: str, python: str) -> list[Version]:
    """Final releases for this Python and platform: those with wheels, if any has one."""
    for only_wheels in ["--only-binary=:all:"], []:
        result = _pip(
            "index", "versions", f"--python-version={python}", *only_wheels, "--", package
        )
        if listed := re.search(r"^Available versions: (.+)", result.stdout, re.MULTILINE):
            texts = [text.strip().partition("+")[0] for text in listed[1].split(",")]
            return sorted({each for each in map(Version, texts) if not each.is_prerelease})
    raise UnlistedError(
        f"Cannot list the releases of {package}: `pip index versions` "
        f"{result.failure or 'listed none'}.",
        code="no-releases",
    )


def suits(package: str, version: Version, python: str) -> bool:
    """Return whether a release's metadata allows this Python, which some mirrors do not check."""
    options = "--dry-run", "--no-deps", "--only-binary=:all:", f"--python-version={python}"
    with tempfile.TemporaryDirectory() as folder:
        result = _pip("install", *options, f"--target={folder}", f"{package}=={version}")
    return "requires a different Python" not in result.stderr


def _pip(*arguments: str) -> ProcessResult:
    if importlib.util.find_spec("pip") is None:
        raise UsageError(
            "Pinning asks pip which releases there are, and the Python that runs detsdk has no "
            "pip. Run `python -m ensurepip` or `uv pip install pip`.",
            code="no-pip",
        )
    command = [sys.executable, "-c", _PIP, "--no-input", "--disable-pip-version-check", *arguments]
    return run(Job(command, _TIME_LIMIT_S, is_confined=False))
