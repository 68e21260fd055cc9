"""The weights of MXNet's models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from detsdk._contracts.weights import Weights
from detsdk._python.modules import loaded

mx = loaded("mxnet")


def blocks_among(objects: Sequence[Any]) -> list[Any]:
    found: list[Any] = []
    for each in objects:
        if issubclass(type(each), mx.gluon.Block):
            each.apply(found.append)
    return list({id(block): block for block in found}.values())


def parameters_among(objects: Sequence[Any]) -> list[Any]:
    found = (each for block in blocks_among(objects) for each in block.params.values())
    return list({id(each): each for each in found if each._data}.values())


class MXNetWeights(Weights):
    """The weights of MXNet's models."""

    def state_of(self, objects: Sequence[Any]) -> Iterator[Any]:
        return (array for each in parameters_among(objects) for array in each.list_data())

    def local(self, value: Any) -> Mapping[str, Any] | None:
        if not issubclass(type(value), mx.gluon.Block):
            return None
        return {name: each._data for name, each in value.collect_params().items()}
