"""ufunc.at with a negative index must reach the end of the array, for every dtype."""

import numpy as np

bad = {}
for dtype in ("int64", "float32", "float64"):
    store = np.zeros(12, dtype)  # the margin catches a stray write
    np.add.at(store[4:8], np.array([0, -1]), np.array([3, 7], dtype))
    if store.tolist() != [0] * 4 + [3, 0, 0, 7] + [0] * 4:
        bad[dtype] = store[4:8].tolist()
print(f"BAD {bad}, want [3, 0, 0, 7]" if bad else "OK [3, 0, 0, 7] for all three dtypes")
