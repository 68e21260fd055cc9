"""PyTorch."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from detsdk._config.settings import Settings
from detsdk._contracts.adapter import Adapter, BuildFacts, Layers, Ranks, Saved, Unpacked
from detsdk._contracts.controls import Control, Undo
from detsdk._libraries.native import is_chosen
from detsdk._libraries.torch import controls, distributed, generators, tensors
from detsdk._python.modules import folder_of, loaded
from detsdk._python.patches import Change
from detsdk._random import unseeded

if TYPE_CHECKING:
    from pathlib import Path

_FEATURES = {"mkl": "MKL", "onednn": "MKLDNN", "nnpack": "NNPACK"}


class Torch(Adapter):
    imports_draw = True
    routes_to_blocks = True
    stream = generators.GLOBAL
    variables = (
        "ATEN_CPU_CAPABILITY",
        "CUDA_LAUNCH_BLOCKING",
        "CUDA_VISIBLE_DEVICES",
        "NCCL_ALGO",
        "NCCL_PROTO",
        "NVIDIA_TF32_OVERRIDE",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    )

    def controls(self, settings: Settings) -> list[Control]:
        return controls.for_settings(settings)

    def portability_gaps(self) -> dict[str, str]:
        from detsdk._libraries.torch import portable

        return portable.gaps()

    def route_to_blocks(self) -> Iterable[Change]:
        from detsdk._libraries.torch import blocks

        return blocks.route()

    def chosen_threads(self) -> int | None:
        count: int = loaded("torch").get_num_threads()
        return count if is_chosen(count) else None

    def read_build(self, folder: Path) -> BuildFacts:
        config = (folder / "include/ATen/Config.h").read_text()
        version = (folder / "version.py").read_text()
        facts: BuildFacts = {}
        for name in "cuda", "hip":
            match = re.search(rf"^{name}\b.*= '(.+)'", version, re.MULTILINE)
            facts[name] = match[1] if match else False
        for name, macro in _FEATURES.items():
            facts[name] = f"AT_{macro}_ENABLED() 1" in config
        return {**facts, "caffe2": _has_caffe2(folder)}

    def inspect_build(self) -> BuildFacts:
        torch = loaded("torch")
        backends = torch.backends
        facts: BuildFacts = {
            "cuda": torch.version.cuda or False,
            "hip": torch.version.hip or False,
            "cudnn": backends.cudnn.is_available() and str(backends.cudnn.version()),
            "mkl": backends.mkl.is_available(),
            "onednn": backends.mkldnn.is_available(),
            "caffe2": _has_caffe2(folder_of("torch")),
        }
        summary = torch.__config__.show()
        for name, label in ("blas", "BLAS_INFO="), ("simd", "CPU capability usage: "):
            if match := re.search(rf"{label}(\w+)", summary):
                facts[name] = match[1]
        return {**facts, "nnpack": "NNPACK is enabled" in summary}

    def save_random(self) -> Undo:
        return controls.save_generators()

    def save_generator(self, value: Any) -> Undo | None:
        if isinstance(value, loaded("torch").Generator):
            return functools.partial(value.set_state, value.get_state())
        return None

    def as_stream(self, value: object, name: str) -> generators.Instance | None:
        is_generator = isinstance(value, loaded("torch").Generator)
        return generators.Instance(name, value) if is_generator else None

    def unseeded_generators(self) -> Iterable[tuple[str, Any]]:
        return unseeded.tracked(loaded("torch").Generator)

    def unsaved(self) -> dict[str, str]:
        from detsdk._libraries.torch import loaders

        torch, gaps = loaded("torch"), {}
        if any(not iterator._shutdown for iterator in loaders.persistent):
            gaps["torch loader workers"] = (
                "persistent workers keep their generators to themselves; to resume bit for bit, "
                "pass persistent_workers=False"
            )
        if loaders.has_unsaved_generator():
            gaps["torch loader generator"] = (
                "a DataLoader has a generator of its own; register() it"
            )
        has_xpu = hasattr(torch, "xpu") and torch.xpu.is_initialized()
        if has_xpu or torch.backends.mps.is_available():
            gaps["torch devices"] = "only the generators of the CPU and of CUDA are saved"
        return gaps

    def join_ranks(self, model: object) -> Ranks | None:
        return distributed.join()

    def weights(self, model: Any) -> Mapping[str, object] | None:
        if not isinstance(model, loaded("torch").nn.Module):
            return None
        named = dict(model.named_parameters())
        everything = (
            model.named_parameters(remove_duplicate=False),
            model.named_buffers(remove_duplicate=False),
        )
        seen = {name for pairs in everything for name, _ in pairs}
        for name, value in model.state_dict().items():  # quantized weights are neither
            if name not in seen and isinstance(value, (loaded("torch").Tensor, tuple)):
                named[name] = value
        return {
            name: p.full_tensor() if hasattr(p, "full_tensor") else p for name, p in named.items()
        }

    def buffers(self, model: Any) -> Mapping[str, object] | None:
        if not isinstance(model, loaded("torch").nn.Module):
            return None
        named = model.named_buffers()
        return {name: b.full_tensor() if hasattr(b, "full_tensor") else b for name, b in named}

    def awaiting_broadcast(self) -> Iterable[object]:
        return distributed.broadcast_buffers()

    def unpack(self, value: object) -> Unpacked | None:
        return tensors.unpack(value)

    def can_save(self, value: object) -> bool:
        return isinstance(value, loaded("torch").Tensor)

    def save_value(self, value: Any) -> Saved:
        return tensors.save(value)

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        if not isinstance(value, loaded("torch").nn.Module):
            return None
        return nullcontext(training_layers(value))


def training_layers(model: Any) -> Layers:
    """Hooks would switch off fused paths, so this reads the flag and does not watch."""
    return {
        id(layer): f"{name or 'the model'} ({type(layer).__name__})"
        for name, layer in model.named_modules()
        if layer.training and _reads_training_flag(layer)
    }


def _has_caffe2(folder: Path) -> bool:
    return any(folder.parent.glob("caffe2/python/caffe2_pybind11_state*"))


def _reads_training_flag(layer: Any) -> bool:
    import inspect

    code = getattr(inspect.unwrap(layer.forward), "__code__", None)
    if code is None:  # TorchScript
        return "training" in getattr(layer, "code", "")
    return "training" in code.co_names


ADAPTER = Torch()
