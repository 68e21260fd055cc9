"""It resumes from its checkpoint, so a second run in one folder would train nothing.

needs: numpy
"""

import os

import numpy as np
import racy

result, epoch = np.zeros(4), 0
if os.path.exists("last.npz"):
    with np.load("last.npz") as saved:
        result, epoch = saved["weights"], int(saved["epoch"])
while epoch < 5:
    result, epoch = result + racy.normal(size=4), epoch + 1
np.savez("last.npz", weights=result, epoch=epoch)
print("weights", result.tolist())
