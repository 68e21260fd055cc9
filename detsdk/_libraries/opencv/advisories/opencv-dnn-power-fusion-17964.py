"""On OpenCL, a scalar Mul that is fused behind Conv and Add must still multiply."""

import os

# OpenCV uses only Intel GPUs unless it is told otherwise.
os.environ.setdefault("OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES", "1")
os.environ.setdefault("OPENCV_OPENCL_DEVICE", ":ALL:")
os.environ["OPENCV_OPENCL_CACHE_DIR"] = cache = os.path.abspath("kernels")
os.environ["POCL_CACHE_DIR"] = os.path.abspath("pocl")
import cv2
import numpy as np
from probe_support import expect, node, opencv_net, skip

if not cv2.ocl.useOpenCL():
    skip("there is no OpenCL device, so OpenCV would fall back to the CPU")
x = np.full((1, 1, 4, 4), 3, np.float32)
nodes = [
    node("Conv", ["x", "w", "b"], "c", kernel_shape=[1, 1]),
    node("Add", ["c", "x"], "sum"),
    node("Mul", ["sum", "two"], "product"),
    node("Relu", ["product"], "y"),
]
net = opencv_net(
    nodes, x, x.shape, 11, w=np.full((1, 1, 1, 1), 2.0), b=np.ones(1), two=np.array(2.0)
)
net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)
got = net.forward()
# The fall-back is silent, but it compiles no kernel.
if np.allclose(got, 20) and not any(
    name.endswith(".bin") for _, _, names in os.walk(cache) for name in names
):
    skip("OpenCV fell back to the CPU")
expect(got, np.full(x.shape, 20))
