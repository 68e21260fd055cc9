"""Each update is as large as the time that it took.

needs: numpy
"""

import time

import numpy as np

weights, last = np.ones(4), time.perf_counter()
for _ in range(5):
    now = time.perf_counter()
    weights, last = weights - (now - last) * weights, now
print(f"norm {weights @ weights:.1f}")
