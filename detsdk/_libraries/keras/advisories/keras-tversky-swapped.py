"""alpha weighs false positives: one hit and one of those at alpha=1, beta=0 give 0.5."""

import numpy as np
from probe_support import import_keras

keras = import_keras()

truth, guess = np.array([[1, 0]], "float32"), np.array([[1, 1]], "float32")
got = round(float(keras.losses.Tversky(alpha=1.0, beta=0.0)(truth, guess)), 4)
print("OK" if got == 0.5 else "BAD", "loss", got, "want 0.5")
