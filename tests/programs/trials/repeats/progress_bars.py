"""Nested progress bars show a loss that repeats.

needs: numpy, tqdm
"""

import secrets
import time

import numpy as np
from tqdm import trange

weights = np.ones(4)
for epoch in trange(2):
    bar = trange(20, leave=False, mininterval=0.01)
    for _ in bar:
        time.sleep(secrets.randbelow(8) / 1000)
        weights = weights / 2 + np.random.rand(4)
        bar.set_postfix(loss=weights.sum(), refresh=False)
    print("epoch", epoch, weights.sum())
