"""Keeping NumPy's own kernels at AVX2."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from detsdk._contracts.controls import ControlStatus, ReadOnceEnvControl, Undo, disobeyed
from detsdk._libraries.numpy import cpu_features
from detsdk._python.modules import is_loaded, location
from detsdk._system import shared_libraries

_BEYOND_AVX2 = re.compile(r"AVX512\w*|AVX10\w*|X86_V[4-9]|AVX_?VNNI\w*")
#: The build's list of optional kernels, which it keeps for an error message.
_KERNELS = rb"\(((?:[A-Z0-9_]+ )+AVX512[A-Z0-9_ ]+)\)\."


class Simd(ReadOnceEnvControl):
    """Disables the kernels beyond AVX2, which must happen before NumPy is imported."""

    def __init__(self) -> None:
        super().__init__(
            "numpy.portable-simd",
            "NPY_DISABLE_CPU_FEATURES",
            "",
            was_read=lambda: is_loaded("numpy"),
            deadline="anything imports numpy, or use `detsdk run --portable`",
        )

    def read(self) -> ControlStatus:
        status = super().read()
        if not is_loaded("numpy"):
            return status
        return disobeyed(self.variable, status, lambda: _wrong_kernels(cpu_features.umath()))

    def apply(self) -> Undo:
        # The names differ by release, and NumPy warns of one that it lacks.
        folder = Path(location("numpy") or "").parent
        modules = sorted(folder.glob("*core/_multiarray_umath.*"))
        lists = (
            shared_libraries.search(each, _KERNELS) for each in modules if each.suffix != ".py"
        )
        names = filter(_BEYOND_AVX2.fullmatch, next(filter(None, lists), "").split())
        self.values = {self.variable: " ".join(names) or " "}
        return super().apply()


def _wrong_kernels(umath: Any) -> str | None:
    built = [*umath.__cpu_baseline__, *umath.__cpu_dispatch__]
    extra = [n for n in built if _BEYOND_AVX2.fullmatch(n) and umath.__cpu_features__.get(n)]
    return " ".join(extra) or None
