"""The options of ONNX Runtime's providers for GPUs, which a session's own do not reach."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from detsdk._contracts.controls import WRAPPER_REPLACED, Control, ControlStatus, Undo
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around

ort = LazyModule("onnxruntime")
_CUDA, _TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
_SEARCH = "cudnn_conv_algo_search"
_ON = ("1", "True", "true")


def timed_choice(provider: str, options: Mapping[str, str]) -> str | None:
    """How to keep a provider from choosing its kernels by timing them, if it does."""
    if provider == _CUDA and options.get(_SEARCH) == "EXHAUSTIVE":
        return f"give {provider} the option {_SEARCH}=HEURISTIC"
    if provider == _TENSORRT and options.get("trt_engine_cache_enable") not in _ON:
        return f"give {provider} the option trt_engine_cache_enable=True, and keep the engine"
    names = "tunable_op_tuning_enable", "miopen_conv_exhaustive_search", "migraphx_exhaustive_tune"
    return next((f"turn off {name}" for name in names if options.get(name) in _ON), None)


class GpuProviders(Control):
    """Adds the lock's options to those of each new session's CUDA provider. The user's win."""

    def __init__(self, tf32: bool | None, sessions: Iterable[Any]) -> None:
        super().__init__("onnxruntime.gpu-providers")
        self._tf32, self._sessions = tf32, sessions

    def _wanted(self) -> dict[str, str]:
        # At an option that it does not know, a session falls back to the CPU.
        has_tf32 = tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 18)
        tf32 = {"use_tf32": str(int(self._tf32))} if has_tf32 and self._tf32 is not None else {}
        return {_SEARCH: "HEURISTIC", **tf32}

    def apply(self) -> Undo:
        wanted = self._wanted()

        def completed(original: Function, *args: Any, **kwargs: Any) -> Any:
            names, options = original(*args, **kwargs)
            return names, [{**wanted, **e} if n == _CUDA else e for n, e in zip(names, options)]

        module = loaded("onnxruntime.capi.onnxruntime_inference_collection")
        self._patch = Patch(module, "check_and_normalize_provider_args", around(completed))
        return self._patch.undo

    def read(self) -> ControlStatus:
        if not self._patch.in_place():
            return WRAPPER_REPLACED
        for session in list(self._sessions):
            for provider, options in session.get_provider_options().items():
                if fix := timed_choice(provider, options):
                    detail = f"each run may choose other kernels; {fix}, or skip {self.name!r}"
                    return ControlStatus("drifted", f"{provider} times its kernels", detail)
        return ControlStatus("applied", ", ".join(map("=".join, self._wanted().items())))
