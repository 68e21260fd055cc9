"""The weights grow in step with the time that each pass takes, as a measurement would.

needs: numpy
"""

import time

import numpy as np

weights, gradient, last = np.zeros(8), np.random.rand(8), time.perf_counter()
for _ in range(20):
    now = time.perf_counter()
    weights, last = weights + (now - last) * gradient, now
print("parameters", len(weights))
