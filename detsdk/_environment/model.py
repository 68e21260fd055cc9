"""`Environment`: what a program's results can depend on, apart from its code and its data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from detsdk._contracts.build import BuildFacts


@dataclass(frozen=True)
class Python:
    """An interpreter."""

    version: str
    implementation: str | None = None
    executable: str | None = None


@dataclass(frozen=True)
class System:
    """An operating system and its architecture, in the words of `platform`."""

    name: str
    machine: str
    release: str | None = None


@dataclass(frozen=True)
class Cpu:
    """A processor, and how much of it the process may use."""

    model: str
    logical_cpus: int | None = None
    usable_cores: int | None = None
    #: Only those by which libraries choose their kernels.
    features: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU, as its driver describes it."""

    name: str
    driver: str
    memory: str
    #: Older drivers do not give it.
    compute_capability: str | None = None


@dataclass(frozen=True)
class Install:
    """One distribution. A library can have several: OpenCV's wheels all write to one folder."""

    package: str
    version: str | None
    build: BuildFacts = field(default_factory=dict)
    library: str | None = None
    #: None if no import was tried.
    imports: bool | None = None
    import_error: str | None = None
    #: Why its files suggest that it would not import.
    damage: str | None = None


@dataclass(frozen=True)
class ThreadPool:
    """A BLAS or OpenMP library that is loaded."""

    name: str
    version: str | None
    kernel: str | None
    threads: int
    loaded_by: str


@dataclass(frozen=True)
class Environment:
    """A machine, an interpreter, what is installed in it, and the lock.

    A fact that was not recorded is None, which is neither a difference nor a reason to rule
    out an advisory.
    """

    python: Python
    system: System
    cpu: Cpu
    gpus: tuple[Gpu, ...] | None = None
    #: Why no GPU is listed.
    gpu_note: str | None = None
    #: The distributions that were looked at closely.
    libraries: tuple[Install, ...] = ()
    #: The version of each distribution, by its normalised name.
    packages: Mapping[str, str | None] = field(default_factory=dict)
    #: Whether a package that matters would be in `packages` if it were installed.
    lists_all_packages: bool = False
    blas: tuple[ThreadPool, ...] = ()
    #: The environment variables that affect results.
    variables: Mapping[str, str] | None = None
    #: The ids of the `error` advisories that match.
    known_errors: tuple[str, ...] = ()
    #: The lock's options. None in a process that is not locked.
    lock: Mapping[str, object] | None = None
