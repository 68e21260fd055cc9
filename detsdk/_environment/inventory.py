"""The `Environment` of an interpreter, read from its files and not from this process."""

from __future__ import annotations

import importlib.util
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from detsdk._contracts import Library
from detsdk._environment import current, installs, packages
from detsdk._environment.damage import damage_of
from detsdk._environment.installs import Site
from detsdk._environment.interpreter import AUDITED, STANDALONE, Interpreter, answer_of
from detsdk._environment.model import Environment, Install, Python, System, ThreadPool
from detsdk._environment.standalone.survey import MARK
from detsdk._system.cpus import usable_cores
from detsdk._system.subprocesses import Job, run_all

_IMPORT_LIMIT_S = 180


def environment_of(interpreter: Interpreter) -> Environment:
    """Return an interpreter's environment on this machine, without what it has installed."""
    markers = interpreter.markers
    implementation = markers["platform_python_implementation"]
    python = Python(markers["python_full_version"], implementation, interpreter.executable)
    system = System(*(markers[f"platform_{key}"] for key in ("system", "machine", "release")))
    return current.with_hardware(replace(current.in_brief(()), python=python, system=system))


def take(interpreter: Interpreter, *, builds: bool) -> Environment:
    """Return an interpreter's environment, with every distribution among its `libraries`.

    The supported libraries come first. Those are imported in child processes if `builds` is set,
    and NumPy in any case, since no file says which BLAS kernel runs.
    """
    site = interpreter.site
    distributions = packages.find(["*"], map(Path, site.path))
    versions = {name: packages.version_of(path) for name, path in distributions.items()}
    found = {library: _read(library, site, versions) for library in AUDITED}
    reachable = [library for library, own in found.items() if own and not site.is_shadowed(library)]
    tried = [library for library in reachable if builds or library.name == "numpy"]

    def inspect_the_others() -> None:
        for library in (each for each in reachable if each not in tried):
            damage = _damage(library, interpreter, versions)
            found[library] = [replace(install, damage=damage) for install in found[library]]

    jobs = [_import_job(each, interpreter) for each in tried]
    results = run_all(jobs, min(usable_cores(), 4), meanwhile=inspect_the_others)
    pools: dict[str, ThreadPool] = {}
    for library, result in zip(tried, results):  # NumPy is first, and the others load its BLAS
        failure = f"the import {result.failure or 'ended the process'}"
        facts = answer_of(result) or {"error": failure}
        found[library] = [_with_import(install, facts) for install in found[library]]
        for pool in sorted(facts.get("pools", []), key=str):
            pools.setdefault(str(pool), ThreadPool(**pool, loaded_by=library.name))
    everything = {install.package: install for own in found.values() for install in own}
    replaced = [name for library, own in found.items() if own for name in library.packages]
    for name, version in versions.items():
        if name not in everything and not packages.matches(name, replaced):
            everything[name] = Install(name, version, packages.build_from_version(version))
    return replace(
        environment_of(interpreter),
        libraries=tuple(everything.values()),
        packages={name: everything[name].version for name in sorted(everything)},
        lists_all_packages=True,
        blas=tuple(pools.values()),
    )


def _read(library: Library, site: Site, versions: dict[str, str | None]) -> list[Install]:
    if site.is_shadowed(library):
        error = f"{site.folder_of(library)} hides it; rename that file"
        hidden = [name for name in versions if packages.matches(name, library.packages)]
        return [Install(name, versions[name], {}, library.name, False, error) for name in hidden]
    return installs.from_files(library, site)


def _damage(
    library: Library, interpreter: Interpreter, versions: dict[str, str | None]
) -> str | None:
    site = interpreter.site
    parts = [library, *installs.companions_of(library)]
    absent = [f"it needs {part.name}" for part in parts if site.folder_of(part) is None]
    paths = [path for part in parts for path in site.distributions_of(part).values()]
    signs = (damage_of(path, versions, interpreter.markers) for path in paths)
    return next(filter(None, (*absent, *signs)), None)


def _import_job(library: Library, interpreter: Interpreter) -> Job:
    specs = map(importlib.util.find_spec, ("detsdk", "threadpoolctl"))
    request = {
        "mark": MARK,
        "module": library.module,
        "library": {key: getattr(library, key) for key in ("name", "module", "package", "folder")},
        "borrowed": {spec.name: spec.origin for spec in specs if spec},
    }
    script = STANDALONE / "import_library.py"
    return interpreter.job(script, json.dumps(request), seconds=_IMPORT_LIMIT_S, is_confined=False)


def _with_import(install: Install, facts: Any) -> Install:
    read = {key: value for key, value in install.build.items() if key != "unknown"}
    return replace(
        install,
        version=install.version or facts.get("version"),
        build={**read, **facts.get("build", {})},
        imports="error" not in facts,
        import_error=facts.get("error"),
    )
