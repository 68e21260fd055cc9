"""How JAX was built."""

from __future__ import annotations

import re
from pathlib import Path

from detsdk._contracts.build import Build, BuildFacts
from detsdk._python.modules import folder_of, loaded


def _describe(jaxlib_version: str, folder: Path) -> BuildFacts:
    return {"jaxlib": jaxlib_version, "cuda": any(folder.parent.glob("jax_plugins/xla_cuda*"))}


class JaxBuild(Build):
    """The build of JAX."""

    def read_build(self, folder: Path) -> BuildFacts:
        text = (folder.parent / "jaxlib/version.py").read_text()
        [version] = re.findall(r"^_version = \"(.+)\"", text, re.MULTILINE)
        return _describe(version, folder)

    def inspect_build(self) -> BuildFacts:
        return _describe(loaded("jaxlib.version").__version__, folder_of("jax"))
