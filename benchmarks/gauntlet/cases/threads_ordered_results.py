"""Computes seeded gradients in threads that finish in any order after a random back-off, then adds
them up by index.

needs: numpy
kind: clean
seeded: no
source: https://github.com/dask/distributed/issues/967
"""

import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np


def gradient(shard):
    time.sleep(random.Random().uniform(0, 0.004))
    x = np.random.default_rng([5, shard]).normal(size=(16, 8)).astype(np.float32)
    return np.tanh(x).sum(0)


parts = [None] * 24
with ThreadPoolExecutor(4) as pool:
    futures = {pool.submit(gradient, shard): shard for shard in range(24)}
    for future in as_completed(futures):
        parts[futures[future]] = future.result()
print(hashlib.sha256(sum(parts).tobytes()).hexdigest())
