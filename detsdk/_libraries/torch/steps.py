"""PyTorch's training: its steps, and its training mode."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from detsdk._contracts.steps import Layers, StepListener, Steps
from detsdk._python.modules import loaded
from detsdk._python.patches import Change


def named_layers(model: Any) -> Iterator[tuple[str, Any]]:
    for name, layer in model.named_modules():
        yield f"{name or 'the model'} ({type(layer).__name__})", layer


def training_layers(model: Any) -> Layers:
    """Return the layers that act on their training flag. Hooks would switch off fused paths."""
    layers = named_layers(model)
    return {id(each): name for name, each in layers if each.training and _reads_training_flag(each)}


def _reads_training_flag(layer: Any) -> bool:
    code = getattr(inspect.unwrap(layer.forward), "__code__", None)
    if code is None:  # TorchScript
        return "training" in getattr(layer, "code", "")
    return "training" in code.co_names


def local_part(tensor: Any) -> Any:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


class TorchSteps(Steps):
    """The training steps of PyTorch."""

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        if not isinstance(value, loaded("torch").nn.Module):
            return None
        return nullcontext(training_layers(value))

    def watch_steps(self, listener: StepListener) -> Iterator[Change]:
        from detsdk._libraries.torch.step_hooks import Hooks

        return Hooks(listener).install()
