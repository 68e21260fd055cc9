"""audit()."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NoReturn

from detsdk._audit import machine
from detsdk._audit.advisory import SEVERITIES, advisories_for
from detsdk._audit.inspection import inspect_in_child
from detsdk._audit.installs import Install, behind_shadow, from_files, is_shadowed
from detsdk._audit.matching import findings_for
from detsdk._audit.report import AuditReport
from detsdk._core.cores import usable_cores
from detsdk._core.errors import UsageError, refuse_unknown
from detsdk._libraries import LIBRARIES, Library

Pool = dict[str, Any]


def audit(
    *,
    builds: bool = False,
    fail_on: Literal["error", "warning", "notice"] = "error",
    **unknown: NoReturn,
) -> AuditReport:
    """Describe this environment, and list the known faults of its builds with their cures.

    No framework is imported into this process.

    Args:
        builds: Import every library in a child process. By default that is done only where the
            files do not describe the build, or the install looks damaged.
        fail_on: The mildest severity that makes the report not ok.
    """
    refuse_unknown("audit", unknown, ("builds", "fail_on"))
    if fail_on not in SEVERITIES:
        raise UsageError(f"fail_on must be one of {', '.join(SEVERITIES)}, not {fail_on!r}.")
    if not isinstance(builds, bool):
        raise UsageError(f"builds must be True or False, not {builds!r}.")

    def examine(library: Library) -> tuple[Install, list[Pool]]:
        if is_shadowed(library):
            return behind_shadow(library), []
        install = None if builds else from_files(library)
        return (install, []) if install else inspect_in_child(library)

    libraries = [library for library in LIBRARIES if library.packages and library.is_installed]
    with ThreadPoolExecutor(min(usable_cores(), 4)) as executor:
        results = [result for result in executor.map(examine, libraries) if result[0].versions]
    findings = [
        finding
        for install, _ in results
        for finding in findings_for(install, advisories_for(install.library.name))
    ]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return AuditReport(_environment(results), tuple(findings), fail_on)


def _environment(results: list[tuple[Install, list[Pool]]]) -> dict[str, Any]:
    gpus, gpu_note = machine.gpus()
    pools: dict[str, Pool] = {}
    for install, loaded in results:  # NumPy is first, and the others load its BLAS too
        for pool in sorted(loaded, key=str):
            pools.setdefault(str(pool), {**pool, "loaded_by": install.library.name})
    return {
        "python": machine.python(),
        "system": machine.system(),
        "cpu": machine.cpu(),
        "gpus": gpus,
        "gpu_note": gpu_note,
        "libraries": [
            {
                "name": install.library.name,
                "package": package,
                "version": version,
                "build": install.build,
                "imports": install.imports,
                "import_error": install.import_error,
            }
            for install, _ in results
            for package, version in install.versions.items()
        ],
        "blas": list(pools.values()),
        "variables": machine.variables(),
    }
