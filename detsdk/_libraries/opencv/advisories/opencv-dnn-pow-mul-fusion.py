"""Pow followed by Mul with a constant must compute 5 * x**2."""

import numpy as np
from probe_support import expect, node, opencv_net

x = np.array([1, 2, 3], np.float32).reshape(1, 1, 1, 3)
nodes = [node("Pow", ["x", "two"], "p"), node("Mul", ["p", "five"], "y")]
net = opencv_net(nodes, x, x.shape, 11, two=np.array(2.0), five=np.array(5.0))
expect(net.forward(), [5, 20, 45])
