"""A shuffled image_dataset_from_directory must keep each image with its own label."""

import os
import tempfile

from probe_support import import_keras

keras = import_keras("tensorflow")
import tensorflow as tf

with tempfile.TemporaryDirectory() as root:
    for label in range(4):  # every pixel of an image holds its class number
        os.mkdir(f"{root}/{label}")
        png = tf.io.encode_png(tf.fill((2, 2, 3), tf.constant(label, tf.uint8)))
        for i in range(10):
            tf.io.write_file(f"{root}/{label}/{i}.png", png)
    data = keras.utils.image_dataset_from_directory(root, image_size=(2, 2), batch_size=8, seed=3)
    wrong = sum(int((x.numpy()[:, 0, 0, 0] != y.numpy()).sum()) for x, y in data)
print("BAD" if wrong else "OK", "mislabelled", wrong, "of 40")
