"""Bootstraps a mean with helpers that call default_rng on a seed of None, which np.random.seed does
not reach.

needs: numpy
kind: fixable
seeded: yes
source: https://github.com/keras-team/keras/issues/19322
"""

import hashlib

import numpy as np
from numpy.random import default_rng

data = np.sin(np.arange(60) ** 1.3)


def resample(values, rng=None):
    return default_rng(rng).choice(values, size=len(values))


replicas = np.array([resample(data) for _ in range(20)])
assert len({replica.tobytes() for replica in replicas}) == 20, "bootstrap replicas repeat"
smoothed = replicas + np.random.default_rng().normal(scale=0.01, size=replicas.shape)
print(hashlib.sha256(smoothed.mean(1).tobytes()).hexdigest())
