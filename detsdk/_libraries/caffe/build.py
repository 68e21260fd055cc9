"""How Caffe was built."""

from __future__ import annotations

from pathlib import Path

from detsdk._contracts.build import Build, BuildFacts
from detsdk._python.modules import folder_of
from detsdk._system import shared_libraries


class CaffeBuild(Build):
    """The build of Caffe."""

    def read_build(self, folder: Path) -> BuildFacts:
        modules = list(folder.glob("_caffe*.so"))
        links = (shared_libraries.linked_by(modules[0]) or {}) if modules else {}
        own = [path for name, path in links.items() if name.startswith("libcaffe")]
        # A static cuDNN shows only in the names of Caffe's layers.
        signs = rb"(libcudnn|CuDNNConvolutionLayer)"
        if any(name.startswith("libcudnn") for name in links) or any(
            shared_libraries.search(path, signs) for path in (*modules, *own) if path
        ):
            return {"cudnn": True}
        return {"cudnn": False} if links and all(own) else {}

    def read_version(self, folder: Path) -> str | None:
        soname = rb"libcaffe(?:-nv)?\.so\.(\d[\w.-]*)"
        found = (shared_libraries.search(module, soname) for module in folder.glob("_caffe*.so"))
        return next(filter(None, found), None)

    def inspect_build(self) -> BuildFacts:
        # No function tells a cuDNN build.
        return self.read_build(folder_of("caffe"))
