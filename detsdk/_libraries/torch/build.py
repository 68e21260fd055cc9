"""How PyTorch was built."""

from __future__ import annotations

import re
from pathlib import Path

from detsdk._contracts.build import Build, BuildFacts
from detsdk._libraries.torch import invariant
from detsdk._python.modules import folder_of, loaded

_FEATURES = {"mkl": "MKL", "onednn": "MKLDNN", "nnpack": "NNPACK"}


def _has_caffe2(folder: Path) -> bool:
    return any(folder.parent.glob("caffe2/python/caffe2_pybind11_state*"))


class TorchBuild(Build):
    """The build of PyTorch."""

    def read_build(self, folder: Path) -> BuildFacts:
        config = (folder / "include/ATen/Config.h").read_text()
        version = (folder / "version.py").read_text()
        facts: BuildFacts = {}
        for name in "cuda", "hip":
            match = re.search(rf"^{name}\b.*= '(.+)'", version, re.MULTILINE)
            facts[name] = match[1] if match else False
        for name, macro in _FEATURES.items():
            facts[name] = f"AT_{macro}_ENABLED() 1" in config
        return {**facts, "caffe2": _has_caffe2(folder)}

    def inspect_build(self) -> BuildFacts:
        torch = loaded("torch")
        backends = torch.backends
        facts: BuildFacts = {
            "cuda": torch.version.cuda or False,
            "hip": torch.version.hip or False,
            "cudnn": backends.cudnn.is_available() and str(backends.cudnn.version()),
            "mkl": backends.mkl.is_available(),
            "onednn": backends.mkldnn.is_available(),
            "caffe2": _has_caffe2(folder_of("torch")),
        }
        summary = torch.__config__.show()
        for name, label in ("blas", "BLAS_INFO="), ("simd", "CPU capability usage: "):
            if match := re.search(rf"{label}(\w+)", summary):
                facts[name] = match[1]
        if kernels := invariant.kernels_in_use():
            facts["invariant kernels"] = kernels
        return {**facts, "nnpack": "NNPACK is enabled" in summary}
