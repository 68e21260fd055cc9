"""What is installed of one library, read from its files."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from detsdk._contracts import Library
from detsdk._environment import conda, packages
from detsdk._environment.model import Install
from detsdk._python.modules import location
from detsdk.errors import describe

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
        """Return whether a script has the library's name. No library is a single Python file."""
        folder = self.folder_of(library)
        return folder is not None and folder.suffix == ".py"

    def distributions_of(self, library: Library) -> dict[str, Path]:
        """Return the distributions beside the module, since pip's may hide behind a checkout."""
        folder = self.folder_of(library)
        return packages.find(library.packages, [folder.parent]) if folder else {}


HERE = Site(None, sys.prefix, location)


def companions_of(library: Library) -> list[Library]:
    return [Library(name, name, (name,)) for name in library.companions]


def versions_of(library: Library, site: Site = HERE) -> dict[str, str | None]:
    """Return a library's version by distribution, or nothing if it is not there."""
    folder = site.folder_of(library)
    found = {name: packages.version_of(at) for name, at in site.distributions_of(library).items()}
    return found or (_without_metadata(library, folder, site) if folder else {})


def _without_metadata(library: Library, folder: Path, site: Site) -> dict[str, str | None]:
    """Return the version of a source build, an editable install, or conda's or the system's."""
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
    """Return the library's distributions and its companions', without importing any."""
    folder, versions = site.folder_of(library), versions_of(library, site)
    if folder is None or not versions:
        return []
    try:
        build = library.build.read_build(folder)
    except (OSError, LookupError, ValueError) as error:
        build = {"unknown": describe(error)}
    installs = [
        Install(name, version, {**packages.build_from_version(version), **build}, library.name)
        for name, version in versions.items()
    ]
    for companion in companions_of(library):
        for name, version in versions_of(companion, site).items():
            # The library's own files know better than the companion's metadata.
            installs.append(Install(name, str(build.get(name, "")) or version, library=name))
    return installs
