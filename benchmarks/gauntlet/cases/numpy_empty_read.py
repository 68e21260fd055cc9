"""Builds per-class centroids in np.empty buffers and leaves the rows of classes without samples
unwritten.

needs: numpy
kind: detect
seeded: no
source: https://github.com/numpy/numpy/issues/17192
"""

import hashlib

import numpy as np


def centroids(x, labels, classes):
    table = np.empty((classes, x.shape[1]))  # culprit
    for label in np.unique(labels):
        table[label] = x[labels == label].mean(0)
    return table


rng = np.random.default_rng(6)
tables = [
    centroids(rng.normal(size=(6, width)), rng.integers(4, 8, size=6), classes)
    for classes in (10, 24, 60)
    for width in (3, 8, 20)
]
prototypes = np.concatenate([table.ravel() for table in tables])  # culprit
print(hashlib.sha256(prototypes.tobytes()).hexdigest())
