"""PyTorch's training: its steps, and its training mode."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from detsdk._contracts.steps import Layers, Step, StepListener, Steps
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Reversible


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


def _is_inside_another_step() -> bool:
    """Whether another optimizer, such as ZeRO, has called this one: that is one step, not two."""
    wrapper: Any = sys._getframe(2)
    frame = wrapper.f_back
    while frame is not None and frame.f_code is not wrapper.f_code:
        frame = frame.f_back
    return frame is not None


def local_part(tensor: Any) -> Any:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


class TorchSteps(Steps):
    """The training steps of PyTorch."""

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        if not isinstance(value, loaded("torch").nn.Module):
            return None
        return nullcontext(training_layers(value))

    def watch_steps(self, listener: StepListener) -> Iterator[Change]:
        def after_step(optimizer: Any, *_: Any) -> None:
            if not _is_inside_another_step():
                weights = [each for group in optimizer.param_groups for each in group["params"]]
                weights = list(map(local_part, weights))
                listener.on_step(Step({"weights": listener.digests_of(weights)}, weights=weights))

        hook = import_module("torch.optim.optimizer").register_optimizer_step_post_hook(after_step)
        yield Reversible(hook.remove)
        self.library.tracing.keep_compiler_out([after_step.__code__])
