"""Choosing a device's kernels, and testing them once."""

from __future__ import annotations

from typing import Any

from detsdk._libraries.torch.invariant.kernels import compiler, self_test
from detsdk._libraries.torch.invariant.kernels.compiled import CompiledKernels
from detsdk._libraries.torch.invariant.kernels.composed import Kernels
from detsdk._python.modules import loaded
from detsdk._random import lock_state
from detsdk.errors import DetsdkError, Message

torch = loaded("torch")
_SLOW = Message(
    "Batch invariance is several times slower here, and gives other bits than with its compiled "
    "kernels, because {}. Install gcc or clang, or name one in CC.",
    code="slow-kernels",
)
#: By device. There is no lock, which a fork could inherit: two threads would get equal kernels.
chosen: dict[Any, Kernels] = {}


def kernels_for(tensor: Any) -> Kernels:
    """The kernels of the tensor's device. Raises if there are none, or if they fail their test."""
    return chosen.get(tensor.device) or chosen.setdefault(tensor.device, _tested(tensor.device))


def _tested(device: Any) -> Kernels:
    if device.type not in ("cpu", "cuda"):
        raise DetsdkError(
            f"There are no invariant operations for the device {device.type}. Run the model on a "
            "CPU or a CUDA device, or pass tile=8 to batch_invariant().",
            code="not-invariant",
        )
    kernels = _for_cpu() if device.type == "cpu" else Kernels()
    with torch.autocast(device.type, enabled=False):
        fault = self_test.first_fault(kernels, device)
    if fault:
        raise DetsdkError(
            f"The invariant {fault} ({kernels.name}) has failed its test on {device}. Please "
            "report that, and meanwhile pass tile=8 to batch_invariant().",
            code="kernel-fault",
        )
    return kernels


def _for_cpu() -> Kernels:
    capability = torch.backends.cpu.get_cpu_capability()
    try:
        return CompiledKernels(compiler.INSTRUCTION_SETS.get(capability, ()))
    except compiler.NoCompilerError as error:
        lock_state.warn_or_raise(_SLOW.format(error.args[0]))
        return Kernels()
