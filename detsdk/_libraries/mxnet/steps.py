"""MXNet's training: its steps, and its training mode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from detsdk._contracts.step_draft import drafts_for
from detsdk._contracts.steps import Layers, StepListener, Steps
from detsdk._libraries.mxnet import updates
from detsdk._libraries.mxnet.weights import blocks_among
from detsdk._python.modules import loaded
from detsdk._python.patches import Change

mx = loaded("mxnet")


@contextmanager
def _dropout_in_training(model: Any) -> Iterator[Layers]:
    """Collect dropout in training calls. The hook is on the root: hybrid children run none."""
    dropouts = [b for b in blocks_among([model]) if isinstance(b, mx.gluon.nn.Dropout)]
    names: Layers = {}

    def note(block: Any, inputs: Any) -> None:
        if mx.autograd.is_training():
            names.update((id(each), f"{each.name} (Dropout)") for each in dropouts)

    with model.register_forward_pre_hook(note):
        yield names


class MXNetSteps(Steps):
    """The training steps of MXNet."""

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        return _dropout_in_training(value) if isinstance(value, mx.gluon.Block) else None

    def watch_steps(self, listener: StepListener) -> Iterator[Change]:
        return updates.watch(drafts_for(listener))
