"""Augments records with an ordered Pool.map, where the random draws depend on which forked worker
picks up which task.

needs: numpy
kind: fixable
seeded: yes
source: https://www.codestudy.net/blog/seeding-random-number-generators-in-parallel-programs/
"""

import hashlib
import multiprocessing
import random
import time

import numpy as np


def augment(record):
    time.sleep(0.002)  # stands in for reading the record
    return record, random.random(), np.random.default_rng().normal()


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(3) as pool:
        rows = np.array(
            [row for epoch in range(2) for row in pool.map(augment, range(48), chunksize=1)]
        )
    assert len(set(rows[:, 1])) == len(set(rows[:, 2])) == 96, (
        "tasks or epochs repeat an augmentation"
    )
    print(hashlib.sha256(rows.tobytes()).hexdigest())
