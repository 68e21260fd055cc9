"""Augments batches in threads that all draw from one explicitly seeded generator, so the draws go
to whoever asks first.

needs: numpy
kind: detect
seeded: no
source: https://github.com/keras-team/keras/issues/11365
"""

import hashlib
import threading
import time

import numpy as np

rng = np.random.default_rng(123)
batches = np.sin(np.arange(4 * 40 * 6)).reshape(4, 40, 6)


def augment(batch):
    for row in batch:
        time.sleep(0.0005)  # stands in for decoding the sample
        row += rng.normal(scale=0.1, size=6)  # culprit


threads = [threading.Thread(target=augment, args=(batch,)) for batch in batches]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(hashlib.sha256(batches.tobytes()).hexdigest())
