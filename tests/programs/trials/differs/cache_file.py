"""It writes a cache of random features, which a second run in one folder would read.

needs: numpy
"""

import os

import numpy as np
import racy

if not os.path.exists("features.npy"):
    np.save("features.npy", racy.normal(size=100))
result = np.load("features.npy")
print("mean", result.mean())
