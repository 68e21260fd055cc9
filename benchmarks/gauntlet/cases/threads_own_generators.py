"""Fills shards from threads that each create their own unseeded generators, in whatever order the
scheduler wakes them.

needs: numpy
kind: fixable
seeded: yes
source: https://github.com/chainer/chainer/pull/3575
"""

import hashlib
import random
import threading
import time

import numpy as np

shards = np.zeros((6, 2, 8))
ready = threading.Barrier(6)


def fill(slot):
    ready.wait()
    for _ in range(5):
        time.sleep(0.001)  # stands in for opening the shard
    noise, picker = np.random.default_rng(), random.Random()
    shards[slot] = noise.normal(size=8), [picker.random() for _ in range(8)]


threads = [threading.Thread(target=fill, args=(slot,)) for slot in range(6)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
assert len(set(shards[:, :, 0].ravel())) == 12, "threads repeat each other's streams"
print(hashlib.sha256(shards.tobytes()).hexdigest())
