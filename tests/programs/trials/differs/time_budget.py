"""The search runs until its time is up, so a duration decides the result.

needs: numpy
"""

import time

import numpy as np

start, total, count = time.perf_counter(), np.zeros(4), 0
while time.perf_counter() - start < 0.2:
    total, count = total + np.random.normal(size=4), count + 1
print(f"searched for {time.perf_counter() - start:.2f} s; mean", (total / count).tolist())
