"""Running a Caffe2 net in a workspace of its own, with copies of the current one's blobs."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from detsdk._contracts.model import BackendPair, CheckSkippedError, Function, Model, Work, feed_for
from detsdk._python.modules import loaded

workspace = loaded("caffe2.python.workspace")
_NetDef = loaded("caffe2.proto.caffe2_pb2").NetDef


class _Net:
    def __init__(self, definition: bytes, blobs: dict[str, Any] | None = None) -> None:
        self.definition, self.__name__ = definition, "The net"
        net, made, self._inputs = _NetDef.FromString(definition), set[str](), list[str]()
        for operator in net.op:
            self._inputs += [name for name in operator.input if name not in {*made, *self._inputs}]
            made.update(operator.output)
        self._outputs = list(net.external_output or net.op[-1].output)
        held = filter(workspace.HasBlob, self._inputs)
        self._blobs = {name: workspace.FetchBlob(name) for name in held} if blobs is None else blobs

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        own = workspace.C.Workspace()
        for name, array in {**self._blobs, **feed_for(self._inputs, args, kwargs)}.items():
            own.create_blob(name).feed(array)
        own.run(_NetDef.FromString(self.definition))
        return {name: own.blobs[name].fetch() for name in self._outputs}

    def with_engine(self, engine: str) -> _Net:
        """Return a copy that names the engine where it can, which overrides any preference."""
        net, other = _NetDef.FromString(self.definition), copy.copy(self)
        for operator in net.op:
            has_it = loaded("caffe2.python.core").IsOperatorWithEngine(operator.type, engine)
            operator.engine = engine if has_it else "DEFAULT"
        other.definition = net.SerializeToString()
        return other


class Caffe2Model(Model):
    """The models of Caffe2."""

    def as_function(self, value: Any) -> Function | None:
        net = value.Proto() if type(value).__module__ == "caffe2.python.core" else value
        return _Net(net.SerializeToString()) if isinstance(net, _NetDef) else None

    def in_float64(self, work: Work, fn: Function) -> Function:
        raise CheckSkippedError("Few of Caffe2's operators have float64.")

    def backends(self, work: Work) -> Iterator[BackendPair]:
        # An engine that is missing, or that refuses a layer, falls back without a word.
        if isinstance(work.fn, _Net):
            plain = work.fn.with_engine("DEFAULT")
            yield BackendPair(("its engines", "default"), work.fn, plain)
            yield BackendPair(("NNPACK", "default"), work.fn.with_engine("NNPACK"), plain)
