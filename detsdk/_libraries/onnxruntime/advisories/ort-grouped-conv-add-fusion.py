"""A full-size tensor added after a grouped Conv must reach the output."""

import numpy as np
from probe_support import expect, node, run_onnxruntime

x = np.ones((1, 6, 2, 2), np.float32)
nodes = [
    node("Conv", ["x", "w", "b"], "c", group=2, kernel_shape=[1, 1]),
    node("Add", ["c", "extra"], "y"),
]
got = run_onnxruntime(nodes, x, 13, w=np.ones((6, 3, 1, 1)), b=np.zeros(6), extra=10 * x)
expect(got, 13 * x)
