"""Collects rollouts from forked processes, in which Python reseeds the random module and each child
makes a new Generator.

needs: numpy
kind: fixable
seeded: yes
source: https://github.com/pytorch/pytorch/issues/7882
"""

import hashlib
import multiprocessing
import random

import numpy as np


def actor(connection):
    connection.send(
        [[random.gauss(0, 1) for _ in range(8)], np.random.default_rng().normal(size=8).tolist()]
    )


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    pipes = [context.Pipe(duplex=False) for _ in range(3)]
    children = [context.Process(target=actor, args=(sender,)) for _, sender in pipes]
    for child in children:
        child.start()
    rollouts = np.array([receiver.recv() for receiver, _ in pipes])
    for child in children:
        child.join()
    assert len(set(rollouts[:, :, 0].ravel())) == 6, "children repeat each other's rollouts"
    assert random.gauss(0, 1) not in rollouts[:, 0, 0], "a child repeats the parent's stream"
    print(hashlib.sha256(rollouts.cumsum(-1).tobytes()).hexdigest())
