"""Calling set_random_seed again must restart the stream of keras.random."""

import numpy as np
from probe_support import import_keras

keras = import_keras()

draws = []
for _ in range(2):
    keras.utils.set_random_seed(5)
    draws.append(keras.ops.convert_to_numpy(keras.random.uniform((2,))))
print(
    "OK" if np.array_equal(*draws) else "BAD",
    "first",
    draws[0].tolist(),
    "second",
    draws[1].tolist(),
)
