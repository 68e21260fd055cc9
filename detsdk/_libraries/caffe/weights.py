"""The weights of Caffe's models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._contracts.weights import Weights
from detsdk._python.modules import loaded

caffe = loaded("caffe")


class CaffeWeights(Weights):
    """The weights of Caffe's models."""

    def state_of(self, objects: Sequence[Any]) -> Iterator[Any]:
        nets = [each for each in objects if issubclass(type(each), caffe.Net)]
        return (blob.data for net in nets for layer in net.layers for blob in layer.blobs)
