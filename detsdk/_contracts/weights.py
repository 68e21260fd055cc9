"""The capability `weights`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from detsdk._contracts import Capability


class Weights(Capability):
    """The arrays that a library's models hold. `local` is enough, unless a model is sharded."""

    def local(self, value: Any) -> Mapping[str, Any] | None:
        """This process's part of a model's arrays, by name. None unless the value is a model."""
        return None

    def parameters(self, model: Any) -> Mapping[str, object] | None:
        """The whole arrays that all ranks should agree on. Every rank calls it at once."""
        return self.local(model)

    def buffers(self, model: Any) -> Mapping[str, object] | None:
        """The whole arrays that a model keeps beside its `parameters`."""
        return None

    def state_of(self, objects: Sequence[Any]) -> Iterable[Any]:
        """What to put back between two calls, of the models and optimizers among the objects."""
        return [array for each in objects for array in (self.local(each) or {}).values()]
