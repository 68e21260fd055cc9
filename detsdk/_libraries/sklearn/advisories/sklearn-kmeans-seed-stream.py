"""Which points k-means++ picks for a fixed seed. BAD only means: not the choice made before 1.3."""

import numpy as np
from sklearn.cluster import kmeans_plusplus

points = (np.arange(50.0) ** 2).reshape(-1, 1)
got = kmeans_plusplus(points, 3, random_state=5)[1].tolist()
print("OK" if got == [35, 8, 43] else "BAD", "seed 5 picks", got, "; 1.2.2 picks [35, 8, 43]")
