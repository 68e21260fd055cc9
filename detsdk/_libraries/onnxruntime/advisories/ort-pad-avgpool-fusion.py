"""Zeros added by Pad must count in the AveragePool that follows it."""

import numpy as np
from probe_support import expect, node, run_onnxruntime

pool = node("AveragePool", ["p"], "y", kernel_shape=[1, 3])
nodes = [node("Pad", ["x", "pads"], "p"), pool]
pads = np.array([0, 0, 0, 1, 0, 0, 0, 1])
expect(run_onnxruntime(nodes, np.full((1, 1, 1, 3), 6, np.float32), 13, pads=pads), [4, 6, 4])
