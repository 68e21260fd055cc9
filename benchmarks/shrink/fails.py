"""The check for Polygraphy: exits with 1 if a runtime is wrong on an ONNX file.

The arguments are the file, and "ort", "fusion", "opencl" or "opencv". As `polygraphy run` does, it
makes up the inputs. It imports no more than it needs, so that it costs Polygraphy little.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

path, pair = sys.argv[1:]
with Path("checks.log").open("a") as log:
    print(path, file=log)
graph, random = onnx.load(path).graph, np.random.RandomState(0)
feed = {
    each.name: random.randn(*(d.dim_value for d in each.type.tensor_type.shape.dim)).astype("f4")
    for each in graph.input
}


def onnxruntime(level: str) -> list[np.ndarray]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, feed)


def opencv(fuses: bool) -> list[np.ndarray]:
    import cv2

    net = cv2.dnn.readNetFromONNX(path)
    if not fuses:
        net.enableFusion(False)
    elif pair == "opencl":
        net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
        net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)
    for name, array in feed.items():
        net.setInput(array, name)
    return [net.forward()]


try:
    expected = onnxruntime("ORT_DISABLE_ALL") if pair in ("ort", "opencv") else opencv(False)
    actual = onnxruntime("ORT_ENABLE_ALL") if pair == "ort" else opencv(True)
except Exception as error:  # noqa: BLE001  # a model that does not load is another fault
    print(error)
    sys.exit(0)
sys.exit(any(abs(a - b).max() > 1e-4 * abs(a).max() for a, b in zip(expected, actual)))
