"""The `environment` of a report."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from detsdk._audit.advisory import Advisory
from detsdk._audit.conditions import Host
from detsdk._environment import machine, packages
from detsdk._environment.interpreter import Interpreter
from detsdk._environment.inventory import Inventory


def describe(
    interpreter: Interpreter, installed: Inventory, advisories: Iterable[Advisory]
) -> dict[str, Any]:
    markers = interpreter.markers
    gpus, gpu_note = machine.gpus()
    watched = {name for advisory in advisories for name in advisory.packages}
    return {
        "python": {
            "implementation": markers["platform_python_implementation"],
            "version": markers["python_full_version"],
            "executable": interpreter.executable,
        },
        "system": {
            "name": markers["platform_system"],
            "release": markers["platform_release"],
            "machine": markers["platform_machine"],
        },
        "cpu": machine.cpu(),
        "gpus": gpus,
        "gpu_note": gpu_note,
        "libraries": [
            {
                "name": install.library or install.package,
                "package": install.package,
                "version": install.version,
                "build": install.build,
                "imports": install.imports,
                "import_error": install.import_error,
                "damage": install.damage,
            }
            for install in installed.installs.values()
            if install.library or packages.matches(install.package, watched)
        ],
        "packages": installed.versions,
        "blas": installed.pools,
        "variables": machine.variables(),
    }


def host_of(environment: Mapping[str, Any], *, has_only_these: bool) -> Host:
    are_gpus_known = environment["gpu_note"] in (None, machine.NO_DRIVER)
    gpus = [gpu.get("compute_capability") for gpu in environment["gpus"]]
    return Host(
        system=environment["system"]["name"],
        machine=environment["system"]["machine"],
        python=environment["python"]["version"],
        cpu_model=environment["cpu"]["model"],
        cpu_features=environment["cpu"]["features"],
        gpus=gpus if are_gpus_known else None,
        packages=environment["packages"],
        has_only_these=has_only_these,
    )
