"""BVLC Caffe, which is audited but not locked."""

from __future__ import annotations

from pathlib import Path

from detsdk._core.adapter import Adapter, BuildFacts


class Caffe(Adapter):
    def read_build(self, folder: Path) -> BuildFacts:
        raise LookupError("Caffe has no package metadata")

    def inspect_build(self) -> BuildFacts:
        # No function tells a cuDNN build, but it must have loaded the library.
        maps = Path("/proc/self/maps")
        return {"cudnn": "libcudnn" in maps.read_text()} if maps.exists() else {}


ADAPTER = Caffe()
