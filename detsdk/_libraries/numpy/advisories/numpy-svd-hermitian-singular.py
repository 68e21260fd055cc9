"""The right singular vectors of a singular symmetric matrix must be orthonormal."""

import numpy as np

vh = np.linalg.svd(np.diag([3.0, 0.0, 2.0]), hermitian=True)[2]
norms = np.linalg.norm(vh, axis=1).tolist()
print("OK" if np.allclose(norms, 1) else "BAD", "row norms of vh", norms, "want all 1")
