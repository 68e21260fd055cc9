"""Zeros added by Pad must take part in the MaxPool that follows it."""

import numpy as np
from probe_support import expect, node, run_onnxruntime

pool = node("MaxPool", ["p"], "y", kernel_shape=[1, 3], pads=[0, 0, 0, 0])
nodes = [node("Pad", ["x", "pads"], "p"), pool]
pads = np.array([0, 0, 0, 1, 0, 0, 0, 1])
expect(run_onnxruntime(nodes, np.full((1, 1, 1, 3), -6, np.float32), 13, pads=pads), [0, -6, 0])
