"""Whether an advisory's conditions hold. What is not known never hides a finding."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from detsdk._audit.advisory import Conditions
from detsdk._contracts.build import BuildFacts
from detsdk._environment.machine import CPU_FEATURES
from detsdk._environment.model import Environment
from detsdk._environment.packages import normalised
from detsdk._environment.versions import is_affected

_SYSTEMS = {"darwin": "macos"}
_MACHINES = {"amd64": "x86_64", "aarch64": "arm64", "armv*": "arm", "i?86": "x86"}


@dataclass(frozen=True)
class Host:
    """Where the packages run. None stands for what is not known."""

    system: str = field(default_factory=platform.system)
    machine: str = field(default_factory=platform.machine)
    python: str = field(default_factory=platform.python_version)
    cpu_model: str = ""
    cpu_features: Sequence[str] = ()
    #: The compute capability of each NVIDIA GPU.
    gpus: Sequence[str | None] | None = None
    packages: Mapping[str, str | None] = field(default_factory=dict)
    #: False for a requirements file, whose packages pull in others.
    has_only_these: bool = False

    @classmethod
    def of(cls, environment: Environment) -> Host:
        gpus = environment.gpus
        return cls(
            environment.system.name,
            environment.system.machine,
            environment.python.version,
            environment.cpu.model,
            environment.cpu.features or (),
            None if gpus is None else [gpu.compute_capability for gpu in gpus],
            environment.packages,
            environment.lists_all_packages,
        )

    @property
    def os(self) -> str:
        return _SYSTEMS.get(self.system.lower(), self.system.lower())

    @property
    def architecture(self) -> str:
        name = self.machine.lower()
        return next((to for alias, to in _MACHINES.items() if fnmatchcase(name, alias)), name)


def suits_build(wanted: Conditions, build: BuildFacts) -> bool:
    features = [*wanted.build, *(["cuda"] if wanted.gpu == "nvidia" else [])]
    blas = str(build.get("blas", "")).lower()
    has_blas = not (wanted.blas and blas) or any(blas in name for name in wanted.blas)
    return has_blas and all(build.get(feature, True) for feature in features)


def suits_host(wanted: Conditions, host: Host) -> bool:
    return (
        (not wanted.os or host.os in wanted.os)
        and (not wanted.machines or host.architecture in wanted.machines)
        and _may_be_in(host.python, wanted.python)
        and _suits_cpu(wanted, host)
        and _suits_gpu(wanted, host)
        and all(_may_have(host, normalised(name), each) for name, each in wanted.packages.items())
    )


def _may_be_in(version: str | None, wanted: str | None) -> bool:
    return wanted is None or is_affected(version, [wanted]) is not False


def _may_have(host: Host, package: str, wanted: str) -> bool:
    if package not in host.packages:
        return not host.has_only_these
    return _may_be_in(host.packages[package], wanted)


def _suits_cpu(wanted: Conditions, host: Host) -> bool:
    vendors = [name for name in ("intel", "amd") if name in host.cpu_model.lower()]
    if wanted.cpu_vendor and vendors and wanted.cpu_vendor not in vendors:
        return False
    # Linux writes avx512_vnni where NumPy writes AVX512VNNI.
    needed, present = (
        {name.replace("_", "").lower() for name in names}
        for names in (wanted.cpu, host.cpu_features)
    )
    is_listed = all(CPU_FEATURES.fullmatch(name.lower()) for name in wanted.cpu)
    return not (needed and present and is_listed) or not needed.isdisjoint(present)


def _suits_gpu(wanted: Conditions, host: Host) -> bool:
    """A CUDA build counts without a GPU, since images are built on machines that have none."""
    if wanted.gpu and (wanted.gpu == "apple") != (host.os == "macos"):
        return False
    if wanted.compute_capability is None or host.gpus is None:
        return True
    return any(_may_be_in(each, wanted.compute_capability) for each in host.gpus)
