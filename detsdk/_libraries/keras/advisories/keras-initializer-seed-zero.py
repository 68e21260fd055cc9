"""Two initializers built with seed=0 must give the same numbers."""

import numpy as np
from probe_support import import_keras

keras = import_keras()

a, b = (
    keras.ops.convert_to_numpy(keras.initializers.RandomUniform(0, 1, seed=0)((2,)))
    for _ in range(2)
)
print("OK" if np.array_equal(a, b) else "BAD", "first", a.tolist(), "second", b.tolist())
