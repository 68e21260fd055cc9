"""A ceil_mode window that overhangs must not count cells that are neither data nor padding."""

import numpy as np
from probe_support import expect, node, run_onnxruntime

pool = node(
    "AveragePool", ["x"], "y", kernel_shape=[1, 2], strides=[1, 2], ceil_mode=1, count_include_pad=1
)
expect(run_onnxruntime([pool], np.full((1, 1, 1, 5), 6, np.float32), 17), [6, 6, 6])
