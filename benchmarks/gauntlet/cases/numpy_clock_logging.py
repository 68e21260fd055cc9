"""Trains with its own seed and reads the clock and process id only for a progress log on stderr.

needs: numpy
kind: clean
seeded: no
source: none
"""

import hashlib
import logging
import os
import time
from datetime import datetime

import numpy as np

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
logging.info("process %d started at %s", os.getpid(), datetime.now())
np.random.seed(42)
x, y = np.random.randn(40, 5), np.random.randn(40)
weights = np.zeros(5)
durations = []
for epoch in range(8):
    started = time.time()
    for rows in np.random.permutation(40).reshape(-1, 8):
        weights -= 0.01 * x[rows].T @ (x[rows] @ weights - y[rows])
    durations.append(time.time() - started)
    logging.info("epoch %d, mean duration %.6f s", epoch, np.mean(durations))
print(hashlib.sha256(weights.tobytes()).hexdigest())
