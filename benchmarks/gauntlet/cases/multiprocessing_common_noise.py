"""Seeds numpy and then forks one child per policy, relying on all of them inheriting the same noise
for a paired comparison.

needs: numpy
kind: clean
seeded: no
source: none
"""

import hashlib
import multiprocessing

import numpy as np


def evaluate(stock, connection):
    demand = np.random.gamma(4, 5, size=200)
    connection.send((demand[0], (3 * np.minimum(demand, stock) - stock).mean()))


if __name__ == "__main__":
    np.random.seed(99)
    context = multiprocessing.get_context("fork")
    results = []
    for stock in (15, 20, 25):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=evaluate, args=(stock, sender))
        child.start()
        results.append(receiver.recv())
        child.join()
    assert len({first for first, _ in results}) == 1, "the policies did not face the same demand"
    print(hashlib.sha256(np.array(results).tobytes()).hexdigest())
