"""Timing picks one of several equal ways to sum, and so decides the last bits.

needs: numpy
"""

import time

import numpy as np

x, total = np.random.rand(2000), np.zeros(1)
for _ in range(40):
    timings = []
    for order in range(4):
        start = time.perf_counter()
        np.random.default_rng(order).permutation(x).sum()
        timings.append(time.perf_counter() - start)
    total = total / 3 + np.argmin(timings)
print("total", total[0])
