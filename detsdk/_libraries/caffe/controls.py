"""What lock() sets in Caffe."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, ControlStatus, PatchControl, Undo
from detsdk._libraries.caffe.generators import GLOBAL, as_file
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk.errors import UsageError

_PLAIN_ENGINE = 1  # CAFFE, in each layer's own enum
#: Of the layers that have engines, the name of their parameters.
_ENGINES = {
    kind: f"{kind.lower()}_param"
    for kind in ("Convolution", "LRN", "Pooling", "ReLU", "Sigmoid", "Softmax", "SPP", "TanH")
} | {"Deconvolution": "convolution_param", "SoftmaxWithLoss": "softmax_param"}


def protobuf() -> Any:
    return loaded("caffe.proto.caffe_pb2")


def text_format() -> Any:
    return import_module("google.protobuf.text_format")


def net_from(definition: Any) -> Any:
    """A net for inference, from a definition that may hold its weights."""
    caffe = loaded("caffe")
    with as_file(definition.SerializeToString()) as weights:
        for layer in definition.layer:
            for field in "blobs", "include", "exclude":
                layer.ClearField(field)
        with as_file(text_format().MessageToString(definition).encode()) as path:
            return caffe.Net(path, caffe.TEST, weights=weights)


def with_plain_engines(definition: Any) -> Any:
    """Name Caffe's own engine in each layer: a cuDNN build takes cuDNN where none is named."""
    for layer in definition.layer:
        if layer.type in _ENGINES:
            getattr(layer, _ENGINES[layer.type]).engine = _PLAIN_ENGINE
    if definition.layers:
        raise UsageError(
            "This prototxt has the old `layers` form. Run upgrade_net_proto_text on it.",
            code="bad-model",
        )
    return definition


@around
def _loading_plain(
    original: Function, net: Any, network_file: Any, *args: Any, **kwargs: Any
) -> Any:
    if not os.path.isfile(network_file):
        return original(net, network_file, *args, **kwargs)  # let it raise its own error
    with open(network_file) as file:
        definition = text_format().Merge(file.read(), protobuf().NetParameter())
    text = text_format().MessageToString(with_plain_engines(definition))
    with as_file(text.encode()) as path:
        return original(net, path, *args, **kwargs)


class _PlainEngines(PatchControl):
    def __init__(self, settings: Settings) -> None:
        install = lambda: [Patch(loaded("caffe").Net, "__init__", _loading_plain)]  # noqa: E731
        super().__init__("caffe.engines", install)
        self._is_wanted = settings.cudnn is False

    def apply(self) -> Undo | None:
        return super().apply() if self._is_wanted else self.withdraw()

    def read(self) -> ControlStatus:
        skipped = ControlStatus("skipped", "", "left as they are")
        return super().read() if self._is_wanted else skipped


class CaffeControls(Controls):
    """The controls of Caffe."""

    def controls(self, settings: Settings) -> list[Control]:
        return [GLOBAL.control(settings.seed), _PlainEngines(settings)]
