"""Train a Keras model on scikit-learn's digits, fed by a shuffling, parallel tf.data pipeline.

Needs tensorflow (Keras 2 or 3) and scikit-learn.
"""

import detsdk

detsdk.lock(42)

import hashlib

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

images, labels = load_digits(return_X_y=True)
images = images.astype("float32")
dataset = (
    tf.data.Dataset.from_tensor_slices((images, labels))
    .shuffle(len(images))
    .map(lambda image, label: (image / 16, label), num_parallel_calls=tf.data.AUTOTUNE)
    .batch(32)
    .prefetch(tf.data.AUTOTUNE)
)

model = keras.Sequential(
    [
        keras.Input((64,)),
        keras.layers.Dense(64, activation="relu"),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(dataset, epochs=5, shuffle=False, verbose=0).history
print(f"accuracy {history['accuracy'][-1]:.4f}")

report = detsdk.verify(model, images[:32] / 16)
print(report)
assert report
print(
    "weights", hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest()[:16]
)
