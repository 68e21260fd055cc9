"""How NumPy was built."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from detsdk._contracts.build import Build, BuildFacts

if TYPE_CHECKING:
    from pathlib import Path


class NumPyBuild(Build):
    """The build of NumPy."""

    def read_build(self, folder: Path) -> BuildFacts:
        for place in folder.with_name("numpy.libs"), folder / ".libs", folder / ".dylibs":
            if any(place.glob("*openblas*")):
                return {"blas": "openblas", "bundled_blas": True}
        config = (folder / "__config__.py").read_text("utf-8", "replace")
        # conda-forge and Debian name plain "blas", and choose one when it is loaded.
        named = r"\"blas\": {\s*\"name\": \"|blas_opt_info={[^}]*'libraries': \['"
        match = re.search(rf"(?:{named})[\w-]*?(openblas|mkl|accelerate|blis)", config)
        return {**({"blas": match[1]} if match else {}), "bundled_blas": False}

    def inspect_build(self) -> BuildFacts:
        from detsdk._libraries.numpy import cpu_features

        umath = cpu_features.umath()
        built = [*getattr(umath, "__cpu_baseline__", ()), *getattr(umath, "__cpu_dispatch__", ())]
        active = [name for name in built if umath.__cpu_features__.get(name)]
        return {"simd": active[-1]} if active else {}
