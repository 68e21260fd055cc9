"""Reads record shards with deterministic=False, so a running average sees the records in whatever
order they arrive.

needs: tensorflow, numpy
kind: fixable
seeded: no
source: https://github.com/tensorflow/tensorflow/issues/44491
"""

import hashlib

import numpy as np
import tensorflow as tf

shards = [f"shard-{number}.txt" for number in range(8)]
for number, name in enumerate(shards):
    with open(name, "w") as shard:
        shard.writelines(f"{np.sin(number * 100 + line):.5f}\n" for line in range(100))


def decode(line):
    value = tf.strings.to_number(line)
    length = 16 + tf.cast(
        value**4 * 40_000, tf.int32
    )  # clips differ in length, so some take longer
    return tf.reduce_max(tf.sin(tf.linspace(value, value / 2, length)))


dataset = (
    tf.data.Dataset.from_tensor_slices(shards)
    .interleave(tf.data.TextLineDataset, cycle_length=4, num_parallel_calls=4, deterministic=False)
    .map(decode, num_parallel_calls=4, deterministic=False)
    .prefetch(100)
    .batch(50)
)
average, seen = np.zeros(50, np.float32), 0
for batch in dataset.as_numpy_iterator():
    average = 0.9 * average + 0.1 * batch
    seen += len(batch)
assert seen == 800, "records were lost"
print(hashlib.sha256(average.tobytes()).hexdigest())
