"""Concatenates shards in the order that glob.glob, Path.rglob and Path.iterdir happen to return
them.

needs: numpy
kind: fixable
seeded: no
source: https://github.com/fastai/fastai_dev/issues/239
"""

import glob
import hashlib
import os
import random
import tempfile
from pathlib import Path

import numpy as np

with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else ".") as folder:
    root = Path(folder)
    # Stands in for a download: the same files, written in a different order each time.
    for split in ("train", "valid", "test"):
        (root / split).mkdir()
        for number in random.SystemRandom().sample(range(12), 12):
            np.savetxt(
                root / split / f"part-{number}.csv", np.cos(np.arange(3) * (number + len(split)))
            )

    train = [np.loadtxt(path) for path in glob.glob(os.path.join(folder, "train", "*.csv"))]
    valid = [np.loadtxt(path) for path in (root / "valid").rglob("*.csv")]
    test = [np.loadtxt(path) for path in (root / "test").iterdir()]
print(hashlib.sha256(np.concatenate(train + valid + test).tobytes()).hexdigest())
