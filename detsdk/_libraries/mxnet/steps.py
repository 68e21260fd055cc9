"""MXNet's training: its steps, and its training mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from detsdk._contracts.steps import Layers, OnStep, Steps
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch


@contextmanager
def _dropout_in_training(model: Any) -> Iterator[Layers]:
    """Training mode belongs to the call. The hook is on the root: hybridized children have none."""
    mx = loaded("mxnet")
    blocks: list[Any] = []
    model.apply(blocks.append)
    names: Layers = {}

    def note(block: Any, inputs: Any) -> None:
        if mx.autograd.is_training():
            names.update(
                (id(b), f"{b.name} (Dropout)") for b in blocks if isinstance(b, mx.gluon.nn.Dropout)
            )

    handle = model.register_forward_pre_hook(note)
    try:
        yield names
    finally:
        handle.detach()


mx = loaded("mxnet")


Method = Callable[..., Any]


class MXNetSteps(Steps):
    """The training steps of MXNet."""

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        is_block = isinstance(value, loaded("mxnet").gluon.Block)
        return _dropout_in_training(value) if is_block else None

    def watch_steps(self, on_step: OnStep) -> None:
        def stepping(original: Method) -> Method:
            @functools.wraps(original)
            def step(self: Any, *args: Any, **kwargs: Any) -> None:
                original(self, *args, **kwargs)
                on_step([array for each in self._params for array in each._data or ()])

            return step

        for name in "step", "update":
            Patch(mx.gluon.Trainer, name, stepping)
