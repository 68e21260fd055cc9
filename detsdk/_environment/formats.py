"""An `Environment` as JSON, in the three layouts that detsdk stores.

The readers raise `LookupError`, `TypeError` or `AttributeError` for JSON of another shape.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, TypeVar

from detsdk._environment.model import Cpu, Environment, Gpu, Install, Python, System, ThreadPool

Json = dict[str, Any]
_Part = TypeVar("_Part", Python, System, Cpu, Gpu, Install, ThreadPool)
_BUILD = ("package", "version", "build")


def for_audit(environment: Environment) -> Json:
    """Return the layout of an audit's report, which has everything but the lock."""
    keys = (*_BUILD, "imports", "import_error", "damage")
    return {
        "python": _pick(environment.python, "implementation", "version", "executable"),
        "system": _pick(environment.system, "name", "release", "machine"),
        "cpu": {**asdict(environment.cpu), "features": list(environment.cpu.features or ())},
        "gpus": [
            {key: value for key, value in asdict(gpu).items() if value is not None}
            for gpu in environment.gpus or ()
        ],
        "gpu_note": environment.gpu_note,
        "libraries": [
            {"name": each.library or each.package, **_pick(each, *keys)}
            for each in environment.libraries
        ],
        "packages": dict(environment.packages),
        "blas": [asdict(pool) for pool in environment.blas],
        "variables": dict(environment.variables or {}),
    }


def for_reference(environment: Environment) -> Json:
    """Return the layout of a reference, which is committed and so has no field for a path."""
    audit = for_audit(environment)
    return {
        "python": _pick(environment.python, "implementation", "version"),
        **{key: audit[key] for key in ("system", "cpu", "gpus", "packages")},
        "libraries": [_pick(each, *_BUILD) for each in environment.libraries],
        **{key: audit[key] for key in ("blas", "variables")},
    }


def for_verify(environment: Environment) -> Json:
    """Return the short layout of verify's reports and traces."""
    return {
        "python": _pick(environment.python, "version"),
        "system": {**_pick(environment.system, "name", "machine"), "cpu": environment.cpu.model},
        "libraries": [
            {"name": each.package, "version": each.version} for each in environment.libraries
        ],
        "lock": environment.lock,
    }


def from_audit_or_reference(stored: Mapping[str, Any]) -> Environment:
    """Read what `for_audit` or `for_reference` wrote."""
    return Environment(
        _read(Python, stored["python"]),
        _read(System, stored["system"]),
        _read(Cpu, {**stored["cpu"], "features": tuple(stored["cpu"]["features"])}),
        gpus=tuple(_read(Gpu, each) for each in stored["gpus"]),
        gpu_note=stored.get("gpu_note"),
        libraries=tuple(
            _read(Install, {**each, "library": each.get("name")}) for each in stored["libraries"]
        ),
        packages=stored.get("packages", {}),
        lists_all_packages="packages" in stored,
        blas=tuple(_read(ThreadPool, each) for each in stored["blas"]),
        variables=stored["variables"],
    )


def from_verify(stored: Mapping[str, Any]) -> Environment:
    """Read what `for_verify` wrote."""
    return Environment(
        _read(Python, stored["python"]),
        _read(System, stored["system"]),
        Cpu(stored["system"]["cpu"]),
        libraries=tuple(Install(each["name"], each["version"]) for each in stored["libraries"]),
        lock=stored["lock"],
    )


def _pick(part: object, *names: str) -> Json:
    return {name: getattr(part, name) for name in names}


def _read(kind: type[_Part], stored: Mapping[str, Any]) -> _Part:
    """Build a part from its keys, passing over any that a later release has added."""
    return kind(**{each.name: stored[each.name] for each in fields(kind) if each.name in stored})
