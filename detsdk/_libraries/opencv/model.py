"""Running OpenCV's nets. One cannot be copied and has no getters, but its dump tells its state."""

from __future__ import annotations

import copy
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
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
from detsdk._python.modules import loaded
from detsdk.errors import UsageError

cv2 = loaded("cv2")
_BACKENDS = {"OCV": "OPENCV", "CUDA": "CUDA"}
_TARGETS = {"OCL": "OPENCL", "OCL_FP16": "OPENCL_FP16"}
_PLAIN = ("OCV", "CPU")
_FUSED = "cluster_"  # a dump has one for each group of fused layers
_INPUT = re.compile(r'"(.*)",? // <Input> CV_(\w+)C1 \[(.*)\]')
_KINDS = {"F": "float", "S": "int", "U": "uint"}
_DTYPES = {f"{n}{key}": f"{kind}{n}" for key, kind in _KINDS.items() for n in (8, 16, 32, 64)}
_DTYPES.update({"16BF": "float32", "Bool": "bool"})
Place = tuple[str, str]  # the backend and the target, as a dump names them


def _nets(objects: Sequence[Any]) -> list[Any]:
    named = (each for each in objects if type(each).__name__ in ("Net", "dnn_Net"))
    return [each for each in named if hasattr(each, "enableFusion")]


def _place_of(dump: str) -> Place:
    """Return where a net runs: layers that a device lacks are on the CPU, so any other place."""
    places = set(re.findall(r"([A-Z_]+)/([A-Z][A-Z0-9_]*)\\n", dump)) - {_PLAIN}
    if any(backend not in _BACKENDS for backend, _ in places):
        raise CheckSkippedError("Only nets on OpenCV's own backend or on CUDA are compared.")
    return max(places, default=_PLAIN)


def _inputs_of(net: Any) -> list[InputSpec] | None:
    """The inputs that OpenCV 5 lists at the head of a graph's dump. OpenCV 4 tells none."""
    if int(cv2.__version__.partition(".")[0]) < 5:
        return None
    try:
        head = net.dump().partition("outputs: [")[0]
    except cv2.error:  # its older engine, which dumps only a net that has run
        return None
    specs = []
    for name, depth, sizes in _INPUT.findall(head):
        shape = tuple(int(n) if n.isdigit() else None for n in sizes.split(" x ") if n)
        specs.append(InputSpec(name, shape, _DTYPES.get(depth, depth)))
    return specs if len(specs) == head.count("<Input>") > 0 else None


def _configure(net: Any, place: Place, *, fuses: bool) -> None:
    net.setPreferableBackend(getattr(cv2.dnn, f"DNN_BACKEND_{_BACKENDS[place[0]]}"))
    net.setPreferableTarget(getattr(cv2.dnn, f"DNN_TARGET_{_TARGETS.get(place[1], place[1])}"))
    net.enableFusion(fuses)


def _put_back(net: Any, dump: str) -> None:
    for fuses in True, False:
        _configure(net, _place_of(dump), fuses=fuses)
        net.forward(net.getUnconnectedOutLayersNames())
        if net.dump().count(_FUSED) == dump.count(_FUSED):
            return


class _Configured:
    def __init__(self, work: Work, place: Place, *, fuses: bool) -> None:
        self._work, self._place, self._fuses = work, place, fuses
        self.dumps = ""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if int(cv2.__version__.partition(".")[0]) >= 5:
            raise CheckSkippedError(
                "OpenCV 5 has no plain path: turning fusion off destroys the net. "
                "Pass another runtime's function as reference=."
            )
        nets = _nets(self._work.objects)
        with ExitStack() as stack:
            for net in nets:
                _place_of(dump := net.dump())  # before anything changes
                stack.callback(_put_back, net, dump)
                _configure(net, self._place, fuses=self._fuses)
            result = copy.deepcopy(self._work.fn(*args, **kwargs))
            self.dumps += "".join(net.dump() for net in nets)
        return result


class _Net:
    def __init__(self, net: Any, files: tuple[str, ...] = ()) -> None:
        self.net, self._files, self.__name__ = net, files, "The net"
        self._mutex = threading.Lock()  # a net keeps its inputs

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if len(args) > 1 and (inputs := _inputs_of(self.net)):
            args = (feed_for([each.name for each in inputs], args, {}),)
        if len(args) > 1 or not (args or kwargs):
            raise UsageError(
                "Give a cv2.dnn net one array, or its inputs by name.", code="bad-model-input"
            )
        feed = {"": args[0]} if args and not isinstance(args[0], Mapping) else dict(*args)
        with self._mutex:
            for name, array in {**feed, **kwargs}.items():
                self.net.setInput(array, name)
            names = self.net.getUnconnectedOutLayersNames()
            return {name: each.copy() for name, each in zip(names, self.net.forward(names))}

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._files:
            raise TypeError("OpenCV cannot save a net")
        return _read, self._files


def _read(*files: str) -> _Net:
    return _Net(cv2.dnn.readNet(*files), files)


class OpenCVModel(Model):
    """The models of OpenCV."""

    def as_function(self, value: Any) -> Function | None:
        return _Net(value) if _nets([value]) else None

    def entry_points(self) -> list[tuple[object, str]]:
        return [(cv2.dnn.Net, name) for name in vars(cv2.dnn.Net) if name.startswith("forward")]

    def load(self, path: Path, weights: Path | None) -> LoadedModel:
        fn = _read(*map(str, filter(None, (path, weights))))
        return LoadedModel(fn, _inputs_of(fn.net))

    def signature(self, fn: Function) -> Signature | None:
        return Signature(_inputs_of(fn.net)) if type(fn) is _Net else None

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        if int(cv2.__version__.partition(".")[0]) >= 5:
            return []
        return ["float16"] if any("_FP16" in net.dump() for net in _nets(objects)) else []

    def in_float64(self, work: Work, fn: Function) -> Function:
        if _nets(work.objects):
            raise CheckSkippedError("OpenCV's nets have no float64.")
        return fn

    def backends(self, work: Work) -> Iterator[BackendPair]:
        if not _nets(work.objects):
            return
        plain = _Configured(work, _PLAIN, fuses=False)
        fused, opencl = (_Configured(work, each, fuses=True) for each in (_PLAIN, ("OCV", "OCL")))
        yield BackendPair(("as it is set up", "plain CPU"), work.fn, plain)
        yield BackendPair(("fusion", "plain CPU"), fused, plain, lambda: _FUSED in fused.dumps)
        if cv2.ocl.useOpenCL():
            names = "OpenCL", "plain CPU"
            yield BackendPair(names, opencl, plain, lambda: "/OCL" in opencl.dumps)
