"""What is installed of one library, read from its files."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from detsdk._contracts import Library
from detsdk._environment import conda, packages
from detsdk._python.modules import location
from detsdk.errors import describe

if TYPE_CHECKING:
    from detsdk._contracts.build import BuildFacts

_VERSION_FILES = ("version.py", "_version.py", "src/version.py", "libinfo.py", "__init__.py")
_VERSION = re.compile(r"^(?:__version__|_version|version) = ['\"](\d[^'\"]*)['\"]", re.MULTILINE)


@dataclass(frozen=True)
class Site:
    """Where an interpreter finds its packages."""

    #: None for this process's, which is read each time: importing cv2 replaces the list.
    folders: Sequence[str] | None
    prefix: str
    #: The file that importing a top-level module would run.
    locate: Callable[[str], str | None]

    @property
    def path(self) -> Sequence[str]:
        return sys.path if self.folders is None else self.folders

    def folder_of(self, library: Library) -> Path | None:
        """The package's folder, or the module's file."""
        found = self.locate(library.module)
        if found is None:
            return None
        return Path(found).parent if Path(found).stem == "__init__" else Path(found)

    def is_shadowed(self, library: Library) -> bool:
        """No library is a single Python file, so that is a script of the same name."""
        folder = self.folder_of(library)
        return folder is not None and folder.suffix == ".py"

    def distributions_of(self, library: Library) -> dict[str, Path]:
        """Only those beside the module: a checkout earlier on the path is not what pip put in."""
        folder = self.folder_of(library)
        return packages.find(library.packages, [folder.parent]) if folder else {}


HERE = Site(None, sys.prefix, location)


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


def companions_of(library: Library) -> list[Library]:
    return [Library(name, name, (name,)) for name in library.companions]


def versions_of(
    library: Library, site: Site = HERE, *, with_companions: bool = False
) -> dict[str, str | None]:
    """By distribution. Empty if the library is not there."""
    folder = site.folder_of(library)
    found = {name: packages.version_of(at) for name, at in site.distributions_of(library).items()}
    if folder is not None and not found:
        found = _without_metadata(library, folder, site)
    for companion in companions_of(library) if with_companions and found else ():
        found.update(versions_of(companion, site))
    return found


def _without_metadata(library: Library, folder: Path, site: Site) -> dict[str, str | None]:
    """A source build, an editable install, or a package of conda's or the system's."""
    elsewhere = packages.find(library.packages, map(Path, site.path))
    if library.has_common_name and not elsewhere:
        return {}
    name = next(iter(elsewhere), library.packages[0])
    module = sys.modules.get(library.module) if site is HERE else None
    in_source = (_VERSION.search(packages.text_of(folder / file)) for file in _VERSION_FILES)
    version = (
        getattr(module, "__version__", None)
        or next((match[1] for match in in_source if match), None)
        or library.build.read_version(folder)
        or conda.installed_version(name, site.prefix, folder)
        or (packages.version_of(elsewhere[name]) if elsewhere else None)
    )
    return {name: version and str(version)}


def from_files(library: Library, site: Site) -> list[Install]:
    """The library's distributions and its companions'."""
    folder, build = site.folder_of(library), {}
    versions = versions_of(library, site, with_companions=True)
    if folder is not None and versions:
        try:
            build = library.build.read_build(folder)
        except (OSError, LookupError, ValueError) as error:
            build = {"unknown": describe(error)}
    installs = []
    for name, version in versions.items():
        if name in library.companions:  # its own files know better than its metadata
            installs.append(Install(name, str(build.get(name, "")) or version, library=name))
        else:
            facts = {**packages.build_from_version(version), **build}
            installs.append(Install(name, version, facts, library.name))
    return installs
