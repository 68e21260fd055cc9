"""Runs a random search through a helper whose seed=None default makes it reseed random and numpy
from the system on every call.

needs: numpy
kind: fixable
seeded: yes
source: https://github.com/CyberPoint/libpgm/issues/16
"""

import hashlib
import random

import numpy as np


def propose(seed=None):
    random.seed(seed)
    np.random.seed(seed)
    return random.uniform(0.01, 0.5), np.random.randn(5)


trials = [propose() for _ in range(6)]
assert len({rate for rate, _ in trials}) == 6, "trials repeat a learning rate"
assert len({start.tobytes() for _, start in trials}) == 6, "trials repeat a starting point"
finals = np.array([start * (1 - rate) ** 10 for rate, start in trials])
print(hashlib.sha256(finals.tobytes()).hexdigest())
