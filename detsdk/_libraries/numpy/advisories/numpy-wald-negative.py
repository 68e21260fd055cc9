"""Generator.wald must be positive even when the mean dwarfs the scale."""

import numpy as np

x = np.random.default_rng(3).wald(4e8, 1.0, 5000)
n = int((x <= 0).sum())
print("BAD" if n else "OK", n, "of 5000 samples are 0 or less")
