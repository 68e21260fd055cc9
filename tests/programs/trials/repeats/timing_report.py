"""It reports times and memory in many forms, most of them without a label.

needs: numpy
"""

import datetime
import os
import resource
import time

import numpy as np

weights, laps, loading, begin = np.ones(4), [], 0.0, time.monotonic()
for _ in range(400):
    start = time.perf_counter()
    batch = np.random.rand(4)
    loading += time.perf_counter() - start
    weights = weights / 2 + batch
    laps.append(time.perf_counter() - start)
np.save("laps.npy", laps)
print(weights.sum(), np.mean(laps), np.percentile(laps, 95), len(laps) / sum(laps))
print(f"loading {100 * loading / sum(laps):.3f}%")
print(datetime.timedelta(seconds=time.monotonic() - begin), time.strftime("%b%d_%H-%M-%S"))
print("due", datetime.datetime.now() + datetime.timedelta(hours=5), time.time() + 60)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, os.getpid(), object())
