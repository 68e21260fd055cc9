"""The per-channel mean of three images filled with 0, 3 and 6 is 3."""

import numpy as np
from probe_support import expect, node, opencv_net

x = np.ones((3, 2, 2, 2), np.float32) * np.array([0, 3, 6], np.float32).reshape(3, 1, 1, 1)
mean = node("ReduceMean", ["x"], "y", axes=[0, 2, 3])
expect(opencv_net([mean], x, (1, 2, 1, 1), 13).forward(), [3, 3])
