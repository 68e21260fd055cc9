"""Shuffles the result of os.listdir into a validation split, so the split depends on the order in
which files arrived.

needs: numpy
kind: fixable
seeded: yes
source: https://github.com/fastai/fastai/pull/2006
"""

import hashlib
import os
import random
import tempfile

import numpy as np

with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else ".") as root:
    # Stands in for a download: the same files, written in a different order each time.
    for number in random.SystemRandom().sample(range(30), 30):
        np.save(os.path.join(root, f"scan_{number:02}.npy"), np.sin(np.arange(4) + number))

    names = os.listdir(root)
    random.shuffle(names)
    validation = np.array([np.load(os.path.join(root, name)) for name in names[:10]])
print(hashlib.sha256(validation.tobytes()).hexdigest())
