"""Samples a table, splits it and fits a forest, k-means and SGD, all with random_state left at
None.

needs: sklearn, pandas, numpy
kind: fixable
seeded: yes
source: https://github.com/scikit-learn/scikit-learn/pull/5927
"""

import hashlib

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import SGDRegressor
from sklearn.model_selection import train_test_split

x = pd.DataFrame(np.sin(np.arange(120 * 5) ** 1.3).reshape(120, 5)).sample(frac=0.9).to_numpy()
x_train, x_test, y_train, _ = train_test_split(x, x[:, 0] * x[:, 1] + x[:, 2])
forests = [
    RandomForestRegressor(n_estimators=5).fit(x_train, y_train).predict(x_test) for _ in range(2)
]
assert not np.array_equal(*forests), "two unseeded forests agree"
clusters = KMeans(n_clusters=4, n_init=1).fit(x_train).predict(x_test)
linear = SGDRegressor(max_iter=5, tol=None).fit(x_train, y_train).predict(x_test)
print(hashlib.sha256(np.stack([*forests, clusters, linear]).tobytes()).hexdigest())
