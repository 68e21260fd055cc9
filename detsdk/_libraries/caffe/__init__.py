"""BVLC Caffe."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from detsdk._config.settings import Settings
from detsdk._contracts.adapter import Adapter, BuildFacts
from detsdk._contracts.controls import (
    Control,
    ControlStatus,
    PatchControl,
    SeedControl,
    Undo,
    replays,
)
from detsdk._python.modules import folder_of, loaded
from detsdk._python.patches import Patch
from detsdk._random.managed import SeedOnly
from detsdk._system import shared_libraries
from detsdk.errors import UsageError

if TYPE_CHECKING:
    from pathlib import Path

_NOISE = """layer { name: "x" type: "DummyData" top: "x"
    dummy_data_param { shape { dim: 2 } data_filler { type: "uniform" } } }"""
_PLAIN_ENGINE = 1  # CAFFE, in each layer's own enum
#: Of the layers that have engines, the name of their parameters.
_ENGINES = {
    **{
        kind: f"{kind.lower()}_param"
        for kind in ("Convolution", "LRN", "Pooling", "ReLU", "Sigmoid", "Softmax", "SPP", "TanH")
    },
    "Deconvolution": "convolution_param",
    "SoftmaxWithLoss": "softmax_param",
}


class _Generators(SeedOnly):
    per_thread = True


_STREAM = _Generators("caffe", "caffe", "set_random_seed")


def protobuf() -> Any:
    return loaded("caffe.proto.caffe_pb2")


def _text_format() -> Any:
    return import_module("google.protobuf.text_format")


@contextmanager
def _as_file(contents: bytes) -> Iterator[str]:
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "net"), "wb") as file:
            file.write(contents)
        yield path


def net_from(definition: Any) -> Any:
    """A net for inference, from a definition that may hold its weights."""
    caffe = loaded("caffe")
    with _as_file(definition.SerializeToString()) as weights:
        for layer in definition.layer:
            for field in "blobs", "include", "exclude":
                layer.ClearField(field)
        with _as_file(_text_format().MessageToString(definition).encode()) as path:
            return caffe.Net(path, caffe.TEST, weights=weights)


def with_plain_engines(definition: Any) -> Any:
    """A cuDNN build takes cuDNN for a layer that names no engine."""
    for layer in definition.layer:
        if layer.type in _ENGINES:
            getattr(layer, _ENGINES[layer.type]).engine = _PLAIN_ENGINE
    if definition.layers:
        raise UsageError(
            "This prototxt has the old `layers` form. Run upgrade_net_proto_text on it."
        )
    return definition


def _draw() -> list[float]:
    # Caffe logs every net that it builds, unless GLOG_minloglevel was set before the import.
    with _as_file(_NOISE.encode()) as path, _without_stderr():
        return list(loaded("caffe").Net(path, loaded("caffe").TEST).forward()["x"].tolist())


@contextmanager
def _without_stderr() -> Iterator[None]:
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def _loading_plain(original: Callable[..., None]) -> Callable[..., None]:
    def init(net: Any, network_file: Any, *args: Any, **kwargs: Any) -> None:
        if not os.path.isfile(network_file):
            return original(net, network_file, *args, **kwargs)  # let it raise its own error
        with open(network_file) as file:
            definition = _text_format().Merge(file.read(), protobuf().NetParameter())
        text = _text_format().MessageToString(with_plain_engines(definition))
        with _as_file(text.encode()) as path:
            return original(net, path, *args, **kwargs)

    return init


class _PlainEngines(PatchControl):
    def __init__(self, settings: Settings) -> None:
        summary = "with `cudnn=False`, `caffe.Net` loads each layer with `engine: CAFFE`"
        install = lambda: [Patch(loaded("caffe").Net, "__init__", _loading_plain)]  # noqa: E731
        super().__init__("caffe.engines", summary, install, group=None)
        self._is_wanted = settings.cudnn is False

    def apply(self) -> Undo | None:
        return super().apply() if self._is_wanted else self.withdraw()

    def read(self) -> ControlStatus:
        return (
            super().read() if self._is_wanted else ControlStatus("skipped", "", "left as they are")
        )


class Caffe(Adapter):
    not_portable = "its kernels follow the CPU"
    stream = _STREAM

    def controls(self, settings: Settings) -> list[Control]:
        summary = "`caffe.set_random_seed`, for fillers and dropout"
        holds = functools.partial(replays, _STREAM.put, _draw)
        return [
            SeedControl(
                "caffe.seed",
                summary,
                settings.seed,
                put=_STREAM.put,
                holds=holds,
                save=None,
                stream=_STREAM,
            ),
            _PlainEngines(settings),
        ]

    def replay_random(self) -> Undo:
        # The state cannot be saved. A seed from the stream itself at least replays nothing.
        return functools.partial(_STREAM.put, int(_draw()[0] * 2**24))

    def read_build(self, folder: Path) -> BuildFacts:
        modules = list(folder.glob("_caffe*.so"))
        links = (shared_libraries.linked_by(modules[0]) or {}) if modules else {}
        own = [path for name, path in links.items() if name.startswith("libcaffe")]
        # A static cuDNN shows only in the names of Caffe's layers.
        signs = rb"(libcudnn|CuDNNConvolutionLayer)"
        if any(name.startswith("libcudnn") for name in links) or any(
            shared_libraries.search(path, signs) for path in (*modules, *own) if path
        ):
            return {"cudnn": True}
        return {"cudnn": False} if links and all(own) else {}

    def read_version(self, folder: Path) -> str | None:
        soname = rb"libcaffe(?:-nv)?\.so\.(\d[\w.-]*)"
        found = (shared_libraries.search(module, soname) for module in folder.glob("_caffe*.so"))
        return next(filter(None, found), None)

    def inspect_build(self) -> BuildFacts:
        # No function tells a cuDNN build.
        return self.read_build(folder_of("caffe"))


ADAPTER = Caffe()
