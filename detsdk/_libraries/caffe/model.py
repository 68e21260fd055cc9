"""Running a Caffe net. Caffe aborts where others raise, so it is run only as a copy of itself."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detsdk._contracts.model import (
    BackendPair,
    CheckSkippedError,
    Function,
    InputSpec,
    LoadedModel,
    Model,
    Signature,
    Work,
    feed_for,
)
from detsdk._libraries.caffe.controls import net_from, protobuf, with_plain_engines
from detsdk._python.modules import loaded
from detsdk.errors import UsageError

caffe = loaded("caffe")


def _saved(net: Any) -> bytes:
    """Its layers with their weights."""
    with tempfile.TemporaryDirectory() as folder:
        net.save(path := os.path.join(folder, "net.caffemodel"))
        return Path(path).read_bytes()


def _rebuilt(saved: bytes, *, is_plain: bool = False) -> _Net:
    definition = protobuf().NetParameter.FromString(saved)
    return _Net(net_from(with_plain_engines(definition) if is_plain else definition))


def _inputs_of(net: Any) -> list[InputSpec]:
    return [InputSpec(name, net.blobs[name].data.shape, "float32") for name in net.inputs]


class _Net:
    def __init__(self, net: Any) -> None:
        self.net, self.__name__ = net, "The net"
        self._mutex = threading.Lock()  # a net keeps its inputs

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        blobs, feed = self.net.blobs, feed_for(self.net.inputs, args, kwargs)
        for name, array in feed.items():
            if name not in self.net.inputs or array.shape[1:] != blobs[name].data.shape[1:]:
                shapes = {each: blobs[each].data.shape for each in self.net.inputs}
                raise UsageError(
                    f"{name!r} of shape {array.shape} does not fit the inputs {shapes}.",
                    code="bad-model-input",
                )
        with self._mutex:
            kept = {name: blobs[name].data.copy() for name in self.net.inputs}
            try:
                self._fill(feed)
                # forward() gives views of the net's own buffers.
                return {name: array.copy() for name, array in sorted(self.net.forward().items())}
            finally:
                self._fill(kept)

    def _fill(self, feed: dict[str, Any]) -> None:
        for name, array in feed.items():
            self.net.blobs[name].reshape(*array.shape)
            self.net.blobs[name].data[...] = array
        self.net.reshape()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (_saved(self.net),)


class CaffeModel(Model):
    """The models of Caffe."""

    def as_function(self, value: Any) -> Function | None:
        return _Net(value) if isinstance(value, caffe.Net) else None

    def load(self, path: Path, weights: Path | None) -> LoadedModel:
        net = caffe.Net(str(path), caffe.TEST, weights=str(weights))
        return LoadedModel(_Net(net), _inputs_of(net))

    def signature(self, fn: Function) -> Signature | None:
        return Signature(_inputs_of(fn.net)) if type(fn) is _Net else None

    def in_float64(self, work: Work, fn: Function) -> Function:
        raise CheckSkippedError("pycaffe has no float64.")

    def backends(self, work: Work) -> Iterator[BackendPair]:
        def plain(*args: Any, **kwargs: Any) -> Any:
            if self.library.build.inspect_build().get("cudnn") is False:
                raise CheckSkippedError("This Caffe has only its plain engine.")
            if not isinstance(work.fn, _Net):
                raise CheckSkippedError("A Caffe net can be rebuilt only if it is passed itself.")
            return _rebuilt(_saved(work.fn.net), is_plain=True)(*args, **kwargs)

        yield BackendPair(("its engines", "engine: CAFFE"), work.fn, plain)
