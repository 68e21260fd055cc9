"""Throwaway environments for the checks in this folder. uv makes one in about a second."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
#: uv does not read pip's settings, which may name a folder with a smaller build of torch.
FIND_LINKS = [f"--find-links={each}" for each in os.environ.get("PIP_FIND_LINKS", "").split()]


class MissingPythonError(Exception):
    """The Python that an environment asks for is not installed."""


def find_python(version: str) -> str | None:
    """The path of a working Python of this version, if there is one."""
    # pyenv puts a shim on the PATH that fails unless its version is active, so look behind it.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    behind_shims = sorted(pyenv.glob(f"versions/{version}.*/bin/python"))
    for candidate in filter(None, [shutil.which(f"python{version}"), *behind_shims]):
        if subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return str(candidate)
    return None


@contextmanager
def stack(version: str, requirements: Sequence[str]) -> Iterator[str]:
    """Gives the environment's Python."""
    base = find_python(version)
    if base is None:
        raise MissingPythonError(f"there is no Python {version}")
    with tempfile.TemporaryDirectory() as folder:
        _uv("venv", "--python", base, folder)
        python = str(Path(folder, "Scripts/python.exe" if os.name == "nt" else "bin/python"))
        install(python, requirements)
        yield python


def install(python: str, requirements: Sequence[str]) -> None:
    _uv("pip", "install", "--python", python, *FIND_LINKS, *requirements)


def _uv(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def detsdk(python: str, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
    command = [python, "-m", "detsdk", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def audit(python: str, *arguments: str) -> Any:
    return json.loads(detsdk(python, "audit", "--format=json", *arguments).stdout)
