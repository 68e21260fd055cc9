"""Fits a Keras model on the tensorflow backend, with random initial weights, input noise, dropout
and shuffling.

needs: keras, tensorflow, numpy
kind: fixable
seeded: yes
source: https://github.com/keras-team/keras/issues/2743
"""

import hashlib
import os

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np

assert keras.backend.backend() == "tensorflow", "the script's choice of backend was ignored"
x = np.sin(np.arange(32 * 8) ** 1.3).reshape(32, 8).astype("float32")
y = x[:, :1] * x[:, 1:2]
first, second = keras.layers.Dense(8, activation="tanh"), keras.layers.Dense(8, activation="tanh")
model = keras.Sequential(
    [
        keras.Input((8,)),
        keras.layers.GaussianNoise(0.1),
        first,
        keras.layers.Dropout(0.25),
        second,
        keras.layers.Dense(1),
    ]
)
assert not np.array_equal(first.get_weights()[0], second.get_weights()[0]), (
    "two layers start identical"
)
model.compile(optimizer="sgd", loss="mse")
model.fit(x, y, batch_size=8, epochs=2, shuffle=True, verbose=0)
print(hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest())
