"""Averages the updates of federated clients in the order in which their threads finish, which
changes the float rounding.

needs: numpy
kind: detect
seeded: no
source: https://github.com/VectorInstitute/FL4Health/pull/278
"""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np


def client_update(client, weights):
    rng = np.random.default_rng(client)
    x, y = rng.normal(size=(32, 64)).astype(np.float32), rng.normal(size=32).astype(np.float32)
    time.sleep(0.002)  # stands in for the round trip
    return x.T @ (x @ weights - y)


weights = np.zeros(64, np.float32)
with ThreadPoolExecutor(8) as pool:
    for _ in range(3):
        total = np.zeros_like(weights)
        futures = [pool.submit(client_update, client, weights) for client in range(40)]
        for future in as_completed(futures):  # culprit
            total += future.result()  # culprit
        weights = weights - 1e-4 * total
print(hashlib.sha256(weights.tobytes()).hexdigest())
