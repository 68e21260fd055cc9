"""Fits logistic regression by minibatch SGD, with the initial weights and batch order drawn from
numpy's global generator.

needs: numpy
kind: fixable
seeded: yes
source: none
"""

import hashlib

import numpy as np

x = np.sin(np.arange(80 * 5) ** 1.3).reshape(80, 5)
y = (x.sum(1) > 0).astype(float)
weights = 0.1 * np.random.randn(5)
for epoch in range(5):
    for rows in np.random.permutation(80).reshape(-1, 10):
        predicted = 1 / (1 + np.exp(-x[rows] @ weights))
        weights -= 0.05 * x[rows].T @ (predicted - y[rows])
print(hashlib.sha256(weights.tobytes()).hexdigest())
