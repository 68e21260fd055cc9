"""Importing a library in a child process, where a crash or a hang costs one line of the report."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from detsdk._audit.installs import Install, folder_of, from_metadata, is_shadowed
from detsdk._core.errors import describe
from detsdk._core.processes import describe_exit
from detsdk._libraries import BY_NAME, LIBRARIES, Library
from detsdk._libraries.native.runtimes import pools

_TIME_LIMIT_S = 180
_CHILD = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from detsdk._audit.inspection import _report; _report(*sys.argv[1:3])"
)


def inspect_in_child(library: Library) -> tuple[Install, list[dict[str, Any]]]:
    """The install, and the BLAS and OpenMP libraries that it loads."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        failure = _run([sys.executable, "-c", _CHILD, library.name, str(answer), *_path()])
        facts: Any = json.loads(answer.read_text()) if answer.exists() else {"error": failure}
    versions = {
        package: version or facts.get("version")
        for package, version in from_metadata(library).versions.items()
    }
    error = facts.get("error")
    install = Install(library, versions, facts.get("build", {}), error is None, error)
    return install, facts.get("pools", [])


def _path() -> list[str]:
    """Without the user's keras.py, say, which an import of TensorFlow would run."""
    shadowed = [each for each in LIBRARIES if each.packages and is_shadowed(each)]
    unsafe = {folder_of(library).parent.resolve() for library in shadowed}
    return [entry for entry in sys.path if Path(entry).resolve() not in unsafe]


def _run(command: list[str]) -> str:
    """Why the child may have left no answer."""
    try:
        child = subprocess.run(
            command,
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIME_LIMIT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"the import did not finish in {_TIME_LIMIT_S} s"
    last_words = child.stderr.decode(errors="replace").strip().splitlines()[-1:]
    return ": ".join([f"the import {describe_exit(child.returncode)}", *last_words])


def _report(name: str, answer: str) -> None:
    Path(answer).write_text(json.dumps(_facts(BY_NAME[name])))


def _facts(library: Library) -> dict[str, Any]:
    try:
        module = import_module(library.module)
    except Exception as error:  # noqa: BLE001  # this is the finding
        return {"error": describe(error)}
    version = getattr(module, "__version__", None)
    facts: dict[str, Any] = {"version": version and str(version)}
    try:
        facts["pools"] = [_describe_pool(pool) for pool in pools()]
        facts["build"] = library.adapter.inspect_build()
    except Exception as error:  # noqa: BLE001  # a release that the adapter does not know
        facts["build"] = {"unknown": describe(error)}
    return facts


def _describe_pool(pool: Any) -> dict[str, Any]:
    return {
        "name": pool.internal_api,
        "version": pool.version,
        "kernel": getattr(pool, "architecture", None),
        "threads": pool.get_num_threads(),
    }
