"""Bootstraps a regression in joblib's default loky workers, which know nothing of the parent's
global numpy generator.

needs: joblib, numpy
kind: fixable
seeded: yes
source: https://github.com/h3jia/bayesfast/issues/23
"""

import hashlib

import numpy as np
from joblib import Parallel, delayed


def refit(x, y):
    rows = np.random.randint(len(x), size=len(x))
    return np.polyfit(x[rows], y[rows], 2)


if __name__ == "__main__":
    x = np.linspace(-1, 1, 50)
    y = x**2 + 0.2 * np.sin(np.arange(50) ** 1.3)
    fits = np.array(
        [
            fit
            for _ in range(2)
            for fit in Parallel(n_jobs=2)(delayed(refit)(x, y) for _ in range(40))
        ]
    )
    assert len({fit.tobytes() for fit in fits}) == 80, "bootstrap replicas repeat"
    print(hashlib.sha256(fits.tobytes()).hexdigest())
