"""How MXNet was built."""

from __future__ import annotations

from detsdk._contracts.build import Build, BuildFacts
from detsdk._python.modules import loaded

_FEATURES = {"cuda": "CUDA", "cudnn": "CUDNN", "onednn": "MKLDNN", "openblas": "BLAS_OPEN"}


class MXNetBuild(Build):
    """The build of MXNet."""

    def inspect_build(self) -> BuildFacts:
        features = loaded("mxnet").runtime.Features()
        return {
            name: key in features and features.is_enabled(key) for name, key in _FEATURES.items()
        }
