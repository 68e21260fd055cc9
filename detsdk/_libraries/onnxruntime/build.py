"""How ONNX Runtime was built."""

from __future__ import annotations

import re
from pathlib import Path

from detsdk._contracts.build import Build, BuildFacts
from detsdk._python.modules import loaded


class OnnxRuntimeBuild(Build):
    """The build of ONNX Runtime."""

    def read_build(self, folder: Path) -> BuildFacts:
        text = (folder / "capi/build_and_package_info.py").read_text()
        match = re.search(r"^cuda_version = '(.+)'", text, re.MULTILINE)
        return {"cuda": match[1] if match else False}

    def inspect_build(self) -> BuildFacts:
        providers = loaded("onnxruntime").get_available_providers()
        names = [name.removesuffix("ExecutionProvider") for name in providers]
        return {"cuda": "CUDA" in names, "providers": " ".join(names)}
