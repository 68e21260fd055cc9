"""The advisories: one TOML file each, named after its id, in a folder named after its library."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

from detsdk._core.toml import read_toml

SEVERITIES = ("error", "warning", "notice")  # worst first
_FOLDER = Path(__file__).parent / "advisories"


@dataclass(frozen=True)
class Advisory:
    id: str
    #: Distribution names, as globs.
    packages: tuple[str, ...]
    #: Version specifiers, of which one must match. None at all means that no range is known.
    affected: tuple[str, ...]
    severity: str
    summary: str
    fix: str
    evidence: str
    sources: tuple[str, ...]
    #: Globs for `platform.machine()`.
    machines: tuple[str, ...] = ()
    #: Features that the library's build must have.
    build: tuple[str, ...] = ()


@functools.cache
def advisories_for(library: str) -> tuple[Advisory, ...]:
    return tuple(_read(path) for path in sorted((_FOLDER / library).glob("*.toml")))


def _read(path: Path) -> Advisory:
    fields = read_toml(path)
    fields.update(fields.pop("conditions", {}))
    frozen = {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
    return Advisory(id=path.stem, **frozen)  # type: ignore[arg-type]
