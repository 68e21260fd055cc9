"""A gzipped table has a column of elapsed times.

needs: numpy
"""

import gzip
import time

import numpy as np

start = time.time()
rng = np.random.default_rng(0)
x, y, result = rng.normal(size=(64, 4)), rng.normal(size=64), np.zeros(4)
for _ in range(200):
    result -= 0.01 * x.T @ (x @ result - y) / 64
loss = float(np.mean((x @ result - y) ** 2))
elapsed = time.time() - start
print("loss", loss)
with gzip.open("history.csv.gz", "wt") as file:
    file.write(f"epoch,loss,elapsed\n1,{loss},{elapsed}\n")
