"""ReduceMean over the channel axis of a 4-D tensor must match the plain mean."""

import numpy as np
from probe_support import expect, node, opencv_net

x = np.arange(24, dtype=np.float32).reshape(3, 2, 2, 2)
want = x.mean(1, keepdims=True)
expect(opencv_net([node("ReduceMean", ["x"], "y", axes=[1])], x, want.shape, 13).forward(), want)
