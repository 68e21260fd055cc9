"""PyTorch's settings, for another thread count or another process."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from detsdk._contracts.runtime import Runtime
from detsdk._libraries.torch import backends
from detsdk._libraries.torch.model import autocast_dtypes
from detsdk._python.modules import loaded
from detsdk._python.wrappers import temporarily

torch = loaded("torch")
_FLAGS = ("mkldnn.enabled", "cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic")
_until_exit = ExitStack()


class TorchRuntime(Runtime):
    """The process-wide settings of PyTorch."""

    def with_threads(self, count: int) -> AbstractContextManager[None]:
        return temporarily(torch.get_num_threads, torch.set_num_threads, count)

    def settings(self) -> dict[str, Any]:
        return {
            "threads": torch.get_num_threads(),
            "dtype": torch.get_default_dtype(),
            "grad": torch.is_grad_enabled(),
            "inference": torch.is_inference_mode_enabled(),
            "autocast": autocast_dtypes(),
            "deterministic": torch.are_deterministic_algorithms_enabled()
            and torch.get_deterministic_debug_mode(),
            "flags": {name: backends.flag(name) for name in (*_FLAGS, "nnpack", "mha")},
        }

    def adopt(self, settings: Mapping[str, Any]) -> None:
        if "threads" in settings:
            torch.set_num_threads(settings["threads"])
        torch.set_default_dtype(settings["dtype"])
        if settings["deterministic"]:
            torch.set_deterministic_debug_mode(settings["deterministic"])
        for name, value in settings["flags"].items():
            backends.set_flag(name, value)
        for device, dtype in settings["autocast"].items():
            _until_exit.enter_context(torch.autocast(device, dtype))
        if settings["inference"]:
            _until_exit.enter_context(torch.inference_mode())
        torch.set_grad_enabled(settings["grad"])
