"""Lists files written in random order and collects words in sets, but sorts both before they reach
a seeded computation.

needs: numpy
kind: clean
seeded: no
source: https://github.com/prob-ml/bliss/pull/1075
"""

import hashlib
import os
import random
import tempfile
from pathlib import Path

import numpy as np

words = ["alpha", "beta", "gamma", "delta", "kappa", "sigma", "omega", "the", "of", "and"]
stop_words = {"the", "of", "and"}
with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else ".") as root:
    # Stands in for a download: the same files, written in a different order each time.
    for number in random.SystemRandom().sample(range(12), 12):
        Path(root, f"{number:02}.txt").write_text(
            " ".join(words[(number * step) % 10] for step in range(1, 7))
        )
    documents = [Path(root, name).read_text().split() for name in sorted(os.listdir(root))]

vocabulary = sorted({word for document in documents for word in document} - stop_words)
random.seed(7)
random.shuffle(documents)
counts = np.array(
    [[document.count(word) for word in vocabulary] for document in documents], dtype=float
)
print(
    hashlib.sha256(
        (counts @ np.random.RandomState(7).randn(len(vocabulary), 3)).tobytes()
    ).hexdigest()
)
