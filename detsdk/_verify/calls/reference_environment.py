"""What a reference records of where it was made. It is committed, so it names no path."""

from __future__ import annotations

import platform
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from detsdk._config.settings import OPTIONS
from detsdk._contracts import Library
from detsdk._environment import diff, machine, packages
from detsdk._environment.installs import versions_of
from detsdk._libraries import loaded_libraries
from detsdk._libraries.blas import describe_pools, pools
from detsdk._random import lock_state
from detsdk.errors import describe


def surroundings() -> dict[str, Any]:
    installed = packages.find(diff.COMPUTING, map(Path, sys.path))
    owners = [Path(pool.filepath).parent for pool in pools()]
    owners = [each.parent if each.name in ("lib", ".dylibs", ".libs") else each for each in owners]
    names = [packages.normalised(each.name.removesuffix(".libs")) for each in owners]
    return {
        "lock": _lock(),
        "environment": {
            "python": {
                "implementation": platform.python_implementation(),
                "version": platform.python_version(),
            },
            "system": {
                "name": platform.system(),
                "release": platform.release(),
                "machine": platform.machine(),
            },
            "cpu": machine.cpu(),
            "gpus": machine.gpus()[0],
            "packages": {name: packages.version_of(installed[name]) for name in sorted(installed)},
            "libraries": [_library(each) for each in loaded_libraries() if each.packages],
            "blas": [
                {**pool, "loaded_by": name if name in installed else "the system"}
                for name, pool in sorted(zip(names, describe_pools()), key=str)
            ],
            "variables": machine.variables(),
        },
    }


def _lock() -> dict[str, Any] | None:
    if lock_state.settings is None:
        return None
    settings = asdict(lock_state.settings)
    values = {name: settings[name] for name in OPTIONS if name in settings and name != "strict"}
    return {k: sorted(v) if isinstance(v, frozenset) else v for k, v in values.items()}


def _library(library: Library) -> dict[str, Any]:
    try:
        build = library.build.inspect_build()
    except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
        build = {"unknown": describe(error)}
    package, version = next(iter(versions_of(library).items()), (library.packages[0], None))
    return {"package": package, "version": version, "build": build}
