"""Choosing a device's kernels, and testing them once."""

from __future__ import annotations

from typing import Any

from detsdk._libraries.torch.invariant.kernels import compiler, self_test
from detsdk._libraries.torch.invariant.kernels.compiled import CompiledKernels
from detsdk._libraries.torch.invariant.kernels.composed import Kernels
from detsdk._python.modules import loaded
from detsdk._random import lock_state
from detsdk.errors import DetsdkError, Message, describe

torch = loaded("torch")
_SLOW = Message(
    "Batch invariance is several times slower here, and gives other bits than with its compiled "
    "kernels, because {}. Install gcc or clang, or name one in CC.",
    code="slow-kernels",
)
_SLOW_ON_A_GPU = Message(
    "Batch invariance is many times slower on {}, and gives other bits than with its Triton "
    "kernels, which cannot run ({}). They need Triton, a C compiler, Python's headers, and an "
    "NVIDIA GPU of compute capability 8.0 or later.",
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
    kernels = _for_cpu() if device.type == "cpu" else _for_gpu(device)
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


def _for_gpu(device: Any) -> Kernels:
    try:
        from detsdk._libraries.torch.invariant.kernels.cuda.kernels import started_on

        return started_on(device)
    except torch.cuda.OutOfMemoryError:  # which passes, and must not decide the bits
        raise
    except Exception as error:  # noqa: BLE001  # Triton has no one error for what it lacks
        lock_state.warn_or_raise(_SLOW_ON_A_GPU.format(device, describe(error)))
        return Kernels()
