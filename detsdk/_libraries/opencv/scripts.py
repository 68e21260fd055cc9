"""The ONNX graphs that OpenCV's nets run, and the ways to run one in a script."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from detsdk._contracts.model import CheckSkippedError, Function
from detsdk._contracts.scripts import AS_IT_IS, THREAD_COUNTS, Graph, Scripts, Way
from detsdk._libraries.onnxruntime.onnx_graph import ONNX, graph_of
from detsdk._libraries.opencv.model import _Net, _nets
from detsdk._python.modules import loaded
from detsdk._python.wrappers import around, patched

cv2 = loaded("cv2")
_IMPORTS = ("import cv2",)
_BODY = """\
cv2.setNumThreads({threads})
net = cv2.dnn.readNetFromONNX(model)
{settings}for name, array in arrays.items():
    net.setInput(array, name)
return list(net.forward(sorted(net.getUnconnectedOutLayersNames())))"""
_OPENCL = """\
net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)
"""
_NO_FILE = (
    "A cv2.dnn net does not tell what it was read from, and only ONNX files can be cut. Run "
    "`detsdk verify model.onnx --runtime opencv --shrink DIR`, or pass the file as reference=."
)


class OpenCVScripts(Scripts):
    """OpenCV in a script."""

    def graphs_of(self, call: Callable[[], Any], objects: Sequence[Any]) -> Iterable[Graph]:
        graphs: list[Graph] = []

        def run(original: Function, net: Any, /, *args: Any, **kwargs: Any) -> Any:
            if net._files and net._files[0].lower().endswith(".onnx"):
                feed = {"": args[0]} if args and not isinstance(args[0], Mapping) else dict(*args)
                graphs.append(graph_of(net._files[0], {**feed, **kwargs}))
            return original(net, *args, **kwargs)

        with patched(_Net, "__call__", around(run)):
            call()
        if _nets(objects) and not graphs:
            raise CheckSkippedError(_NO_FILE)
        return graphs

    def ways(self, form: str, objects: Sequence[Any]) -> Iterator[Way]:
        if form != ONNX:
            return
        variables = {k: os.environ[k] for k in self.library.variables if k in os.environ}

        def way(name: str, settings: str = "", threads: int = 0) -> Way:
            body = _BODY.format(threads=threads or cv2.getNumThreads(), settings=settings)
            about = "OpenCL" if settings == _OPENCL else "" if name.startswith("as it") else name
            title = ", ".join(filter(None, ["OpenCV", about]))
            return Way(name, title, body, _IMPORTS, variables, is_plain=name == "plain CPU")

        yield from map(way, (AS_IT_IS, "as it is set up", "fusion"))
        if int(cv2.__version__.partition(".")[0]) < 5:  # which has neither
            yield way("plain CPU", "net.enableFusion(False)\n")
            names = (AS_IT_IS, "as it is set up", "OpenCL") if cv2.ocl.useOpenCL() else ()
            yield from (way(name, _OPENCL) for name in names)
        yield from (way(name, threads=count) for name, count in THREAD_COUNTS.items())
