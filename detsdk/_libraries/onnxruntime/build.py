"""How ONNX Runtime was built."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from detsdk._contracts.build import Build, BuildFacts
from detsdk._python.modules import loaded

if TYPE_CHECKING:
    from pathlib import Path


def _ort() -> Any:
    return loaded("onnxruntime")


class OnnxRuntimeBuild(Build):
    """The build of ONNX Runtime."""

    def read_build(self, folder: Path) -> BuildFacts:
        text = (folder / "capi/build_and_package_info.py").read_text()
        match = re.search(r"^cuda_version = '(.+)'", text, re.MULTILINE)
        return {"cuda": match[1] if match else False}

    def inspect_build(self) -> BuildFacts:
        names = [
            name.removesuffix("ExecutionProvider") for name in _ort().get_available_providers()
        ]
        return {"cuda": "CUDA" in names, "providers": " ".join(names)}
