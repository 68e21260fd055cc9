"""What is installed of each library, read from its files."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from detsdk._audit import packages
from detsdk._core.adapter import BuildFacts
from detsdk._core.modules import location
from detsdk._libraries import Library


@dataclass(frozen=True)
class Install:
    library: Library
    #: By distribution. There can be several: OpenCV's wheels all write to one folder.
    versions: Mapping[str, str | None]
    build: BuildFacts = field(default_factory=dict)
    #: None if no import was tried.
    imports: bool | None = None
    import_error: str | None = None


def folder_of(library: Library) -> Path:
    path = Path(location(library.module) or "")
    return path.parent if path.stem == "__init__" else path


def distributions_of(library: Library) -> dict[str, Path]:
    """Only those beside the module: a checkout earlier on the path is not what pip installed."""
    return packages.find(library.packages, [folder_of(library).parent])


def companions_of(library: Library) -> list[Library]:
    return [Library(name, name, (name,)) for name in library.companions]


def is_shadowed(library: Library) -> bool:
    """No library is a single Python file, so that is a script of the user's with the same name."""
    return folder_of(library).suffix == ".py"


def behind_shadow(library: Library) -> Install:
    found = packages.find(library.packages, map(Path, sys.path))
    versions = {name: packages.version_of(each) for name, each in found.items()}
    return Install(library, versions, {}, False, f"{folder_of(library)} hides it; rename that file")


def from_metadata(library: Library) -> Install:
    versions = {name: packages.version_of(each) for name, each in distributions_of(library).items()}
    own_version = getattr(sys.modules.get(library.module), "__version__", None)
    return Install(library, versions or {library.packages[0]: own_version and str(own_version)})


def from_files(library: Library) -> Install | None:
    """None if the files do not give the build, or give reason to doubt that it imports."""
    try:
        for part in library, *companions_of(library):
            distributions = distributions_of(part).values() if part.is_installed else ()
            if not distributions or not all(map(packages.looks_intact, distributions)):
                return None
        build = library.adapter.read_build(folder_of(library))
    except (OSError, LookupError, ValueError):
        return None
    return Install(library, from_metadata(library).versions, build)
