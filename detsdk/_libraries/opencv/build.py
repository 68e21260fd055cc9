"""How OpenCV was built."""

from __future__ import annotations

import re
from pathlib import Path

from detsdk._contracts.build import Build, BuildFacts
from detsdk._python.modules import loaded
from detsdk._system import shared_libraries

_VERSION = rb"General configuration for OpenCV (\S+)"
_FEATURES = {"opencl": "OpenCL", "cuda": "NVIDIA CUDA"}


class OpenCVBuild(Build):
    """The build of OpenCV."""

    def read_version(self, folder: Path) -> str | None:
        for module in [folder] if folder.is_file() else folder.rglob("cv2*.so"):
            links = (shared_libraries.linked_by(module) or {}).items()
            cores = [path for name, path in links if path and name.startswith("libopencv_core")]
            for binary in module, *cores:
                if version := shared_libraries.search(binary, _VERSION):
                    return version
        return None

    def inspect_build(self) -> BuildFacts:
        text = loaded("cv2").getBuildInformation()
        return {name: bool(re.search(rf"{label}: +YES", text)) for name, label in _FEATURES.items()}
