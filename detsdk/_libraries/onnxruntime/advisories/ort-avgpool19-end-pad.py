"""AveragePool (opset 19) with count_include_pad=1 must count the bottom padding row."""

import numpy as np
from probe_support import expect, node, run_onnxruntime

pool = node("AveragePool", ["x"], "y", kernel_shape=[3, 1], pads=[1, 0, 1, 0], count_include_pad=1)
expect(run_onnxruntime([pool], np.full((1, 1, 3, 1), 6, np.float32), 19), [4, 6, 4])
