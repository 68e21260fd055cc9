"""Predicts with a seeded forest on several threads, which add up the trees' outputs in the order in
which they finish.

needs: sklearn, numpy
kind: detect
seeded: no
source: https://github.com/scikit-learn/scikit-learn/issues/23648
"""

import hashlib

import numpy as np
from sklearn.ensemble import RandomForestRegressor

rng = np.random.default_rng(0)
x = rng.normal(size=(150, 5))
forest = RandomForestRegressor(n_estimators=60, random_state=0).fit(
    x, x[:, 0] * x[:, 1] + rng.normal(size=150)
)
forest.set_params(n_jobs=4)
predictions = forest.predict(rng.normal(size=(20_000, 5)))  # culprit
print(hashlib.sha256(predictions.tobytes()).hexdigest())
