"""Fits a Keras 3 model on the jax backend, with random initial weights, dropout and shuffling.

needs: keras, jax, numpy
kind: fixable
seeded: yes
source: https://github.com/keras-team/keras/issues/22621
"""

import hashlib
import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np

assert keras.backend.backend() == "jax", "the script's choice of backend was ignored"
x = np.cos(np.arange(32 * 8) ** 1.2).reshape(32, 8).astype("float32")
y = x[:, :1] - x[:, 1:2]
first, second = keras.layers.Dense(8, use_bias=False), keras.layers.Dense(8, use_bias=False)
model = keras.Sequential([keras.Input((8,)), first, keras.layers.Dropout(0.25), second])
assert not np.array_equal(first.get_weights()[0], second.get_weights()[0]), (
    "two layers start identical"
)
model.compile(optimizer="sgd", loss="mse")
model.fit(x, x * y, batch_size=8, epochs=2, shuffle=True, verbose=0)
print(hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest())
