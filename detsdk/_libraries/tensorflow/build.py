"""How TensorFlow was built."""

from __future__ import annotations

import re
from pathlib import Path

from detsdk._contracts.build import Build, BuildFacts
from detsdk._python.modules import loaded


def _describe(info: dict[str, str]) -> BuildFacts:
    is_cuda = info["is_cuda_build"] == "True"
    return {
        "cuda": is_cuda and info.get("cuda_version", True),
        "cudnn": is_cuda and info.get("cudnn_version", True),
        "rocm": info.get("is_rocm_build") == "True",
    }


class TensorFlowBuild(Build):
    """The build of TensorFlow."""

    def read_build(self, folder: Path) -> BuildFacts:
        text = (folder / "python/platform/build_info.py").read_text()
        return _describe(dict(re.findall(r"\('(\w+)', '?([\w.]+)'?\)", text)))

    def inspect_build(self) -> BuildFacts:
        info = loaded("tensorflow").sysconfig.get_build_info()
        return _describe({key: str(value) for key, value in info.items()})
