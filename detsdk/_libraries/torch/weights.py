"""The weights of PyTorch's models."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from detsdk._contracts.weights import Weights
from detsdk._libraries.torch.backends import modules_among, tensors_among
from detsdk._libraries.torch.steps import local_part
from detsdk._python.modules import loaded

torch = loaded("torch")
is_lazy = torch.nn.parameter.is_lazy  # such a layer has no weights before its first call


def _whole(named: Iterable[tuple[str, Any]]) -> dict[str, object]:
    return {name: t.full_tensor() if hasattr(t, "full_tensor") else t for name, t in named}


class TorchWeights(Weights):
    """The weights of PyTorch's models."""

    def parameters(self, model: Any) -> Mapping[str, object] | None:
        if not isinstance(model, torch.nn.Module):
            return None
        named = dict(model.named_parameters())
        seen = {name for name, _ in model.named_parameters(remove_duplicate=False)}
        seen.update(name for name, _ in model.named_buffers(remove_duplicate=False))
        for name, value in model.state_dict().items():  # quantized weights are neither
            if name not in seen and isinstance(value, (torch.Tensor, tuple)):
                named[name] = value
        return _whole(named.items())

    def buffers(self, model: Any) -> Mapping[str, object] | None:
        return _whole(model.named_buffers()) if isinstance(model, torch.nn.Module) else None

    def state_of(self, objects: Sequence[Any]) -> Iterator[Any]:
        for value in objects:
            if issubclass(type(value), torch.optim.Optimizer):
                yield from (value.state, value.param_groups)
        for model in modules_among(objects):
            yield from (each for each in tensors_among([model]) if not is_lazy(each))
            for table in (layer._buffers for layer in model.modules()):  # one can be replaced
                if isinstance(table, dict) and table and not any(map(is_lazy, table.values())):
                    yield table

    def local(self, value: Any) -> Mapping[str, Any] | None:
        if not issubclass(type(value), torch.nn.Module):
            return None
        named = *value.named_parameters(), *value.named_buffers()
        return {name: local_part(each) for name, each in named if not is_lazy(each)}
