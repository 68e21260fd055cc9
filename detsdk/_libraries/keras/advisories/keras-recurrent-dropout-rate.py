"""recurrent_dropout=0.5 with dropout=0 must change a recurrent layer's training output."""

import numpy as np
from probe_support import import_keras

keras = import_keras()

x = np.ones((8, 4, 2), "float32")
layer = keras.layers.SimpleRNN(
    8,
    recurrent_dropout=0.5,
    seed=1,
    kernel_initializer="ones",
    recurrent_initializer=keras.initializers.Identity(),
    activation=None,
)
gap = float(
    np.abs(keras.ops.convert_to_numpy(layer(x, training=True) - layer(x, training=False))).max()
)
print("OK" if gap > 0 else "BAD", "max training-vs-inference difference", gap, "want > 0")
