"""What `lock(portable=True)` sets in PyTorch. docs/explanation/portable-mode.md says why."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from detsdk._contracts.controls import AbsentError, Control, ControlStatus, Undo
from detsdk._libraries.torch import invariant, overrides
from detsdk._libraries.torch.overrides import Kernel
from detsdk._libraries.torch.portable import layouts
from detsdk._python.modules import LazyModule, is_loaded, loaded

torch = LazyModule("torch")
#: The releases whose AVX2 matrix product was seen to ignore the CPU's caches.
_CHECKED_ONEDNN = ((3, 12),)


class _Kernels(Control):
    """Some of the CPU's kernels, replaced."""

    _registered: ClassVar[dict[str, Any]] = {}

    def __init__(self, name: str, kernels: Callable[[], Mapping[str, Kernel]]) -> None:
        super().__init__(name)
        self._kernels = kernels

    def apply(self) -> Undo | None:
        if self.name in self._registered:
            return None
        kernels = self._kernels()
        if not overrides.are_possible():
            raise RuntimeError("portable needs torch 2.9 or later")
        self._registered[self.name] = overrides.register(kernels, "CPU")
        return lambda: self._registered.pop(self.name)._destroy()

    def read(self) -> ControlStatus:
        for operator in self._kernels():
            table = torch._C._dispatch_dump(f"aten::{operator}")
            is_ours = re.search(rf"^CPU: .*{re.escape(overrides.MARK)}", table, re.MULTILINE)
            # torch removes all such kernels as Python exits.
            if not is_ours and (overrides.MARK in table or threading.main_thread().is_alive()):
                why = "other code has replaced the lock's kernel"
                return ControlStatus("drifted", operator, why)
        return ControlStatus("applied")


class _Products(_Kernels):
    def apply(self) -> Undo | None:
        found = re.search(r"(?:MKL-DNN|oneDNN) v(\d+)\.(\d+)", torch.__config__.show())
        if not (found and (int(found[1]), int(found[2])) in _CHECKED_ONEDNN):
            raise AbsentError("this oneDNN has not been checked, so the slower MKL does the work")
        return super().apply()


def _other_capability() -> str | None:
    capability: str = torch.backends.cpu.get_cpu_capability()
    return None if capability == "AVX2" else capability


def _onednn_beyond_avx2() -> str | None:
    if torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return "an instruction set beyond AVX2"
    return None


#: By variable: asks the loaded torch for its instruction set, and gives None if it has obeyed.
FOUND_INSTEAD = {
    "ATEN_CPU_CAPABILITY": _other_capability,
    "ONEDNN_MAX_CPU_ISA": _onednn_beyond_avx2,
}


def _functions() -> Mapping[str, Kernel]:
    from detsdk._libraries.torch.portable import functions  # it needs torch

    return functions.KERNELS


def _products() -> Mapping[str, Kernel]:
    from detsdk._libraries.torch.portable import products  # it needs oneDNN

    return products.KERNELS


def controls() -> list[Control]:
    return [
        _Kernels("torch.portable-functions", _functions),
        _Products("torch.portable-products", _products),
        _Kernels("torch.portable-layouts", lambda: layouts.KERNELS),
    ]


def _has_compiled() -> bool:
    """Whether the compiler has been used, not only loaded. An unknown release counts as used."""
    if not is_loaded("torch._inductor.codecache"):
        return False
    cache = getattr(loaded("torch._inductor.codecache"), "PyCodeCache", None)
    # The cache can be cleared, and its modules then stay imported.
    compiled = "torch._inductor.runtime.compile_tasks."
    return bool(getattr(cache, "modules", True)) or any(
        name.startswith(compiled) for name in list(sys.modules)
    )


def gaps() -> dict[str, str]:
    found = {}
    if _has_compiled():
        found["torch.compile"] = "it builds its kernels for this CPU"
    if layouts.was_used:
        found[layouts.NAME] = layouts.WHY
    if invariant.kernels_in_use():
        found["torch's invariant operations"] = "their bits have not been compared across CPUs"
    if torch.cuda.is_initialized():
        found["torch on a GPU"] = "only CPU kernels are pinned"
    return found
