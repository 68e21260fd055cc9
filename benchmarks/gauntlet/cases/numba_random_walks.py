"""Simulates random walks in a jitted function, where np.random and random mean numba's own
separately seeded generators.

needs: numba, numpy
kind: fixable
seeded: yes
source: https://github.com/numba/numba/issues/7715
"""

import hashlib
import random

import numba
import numpy as np


@numba.njit
def walk(path):
    for step in range(1, len(path)):
        path[step] = path[step - 1] + np.random.randn() * random.random()


paths = np.zeros((2, 32))
for path in paths:
    walk(path)
assert not np.array_equal(*paths), "two walks agree"
print(hashlib.sha256(paths.tobytes()).hexdigest())
