"""The `Environment` of this process, with the libraries that it has imported."""

from __future__ import annotations

import platform
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from detsdk._environment import diff, machine, packages
from detsdk._environment.installs import versions_of
from detsdk._environment.model import Cpu, Environment, Install, Python, System, ThreadPool
from detsdk._libraries import loaded_libraries
from detsdk._libraries.blas import describe_pools, pools
from detsdk._system import cpus
from detsdk.errors import describe


def in_brief(libraries: Iterable[Install], lock: Mapping[str, object] | None = None) -> Environment:
    """Return the facts that cost nothing to read."""
    return Environment(
        Python(platform.python_version(), platform.python_implementation()),
        System(platform.system(), platform.machine(), platform.release()),
        Cpu(cpus.model()),
        libraries=tuple(libraries),
        lock=lock,
    )


def in_full(lock: Mapping[str, object] | None) -> Environment:
    """Return every fact. Of the packages, only those that are known to compute are listed."""
    installed = packages.find(diff.COMPUTING, map(Path, sys.path))
    return replace(
        with_hardware(in_brief(loaded_builds(), lock)),
        packages={name: packages.version_of(installed[name]) for name in sorted(installed)},
        lists_all_packages=True,
        blas=tuple(
            ThreadPool(**pool, loaded_by=owner if owner in installed else "the system")
            for owner, pool in sorted(zip(_pool_owners(), describe_pools()), key=str)
        ),
    )


def with_hardware(environment: Environment) -> Environment:
    """Return an environment with this machine's CPU and GPUs, and this process's variables."""
    gpus, note = machine.gpus()
    variables = machine.variables()
    return replace(environment, cpu=machine.cpu(), gpus=gpus, gpu_note=note, variables=variables)


def loaded_builds() -> Iterator[Install]:
    """Yield the distributions of each imported library, with what it says of its build."""
    for library in (each for each in loaded_libraries() if each.packages):
        try:
            build = library.build.inspect_build()
        except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
            build = {"unknown": describe(error)}
        for package, version in (versions_of(library) or {library.packages[0]: None}).items():
            yield Install(package, version, build, library.name)


def _pool_owners() -> Iterator[str]:
    """Yield the package that each loaded BLAS or OpenMP came with, judging by its folder."""
    for folder in (Path(pool.filepath).parent for pool in pools()):
        owner = folder.parent if folder.name in ("lib", ".dylibs", ".libs") else folder
        yield packages.normalised(owner.name.removesuffix(".libs"))
