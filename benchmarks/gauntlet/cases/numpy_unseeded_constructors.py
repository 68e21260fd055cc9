"""Runs Markov chains on unseeded RandomState, SeedSequence and bit generator objects, and
checkpoints them with pickle.

needs: numpy
kind: fixable
seeded: yes
source: https://github.com/Project-MONAI/MONAI/issues/1068
"""

import hashlib
import pickle

import numpy as np
from numpy.random import MT19937, PCG64, SFC64, Generator, Philox, RandomState, SeedSequence

generators = [RandomState(), np.random.RandomState(None)]
generators += [Generator(engine()) for engine in (PCG64, PCG64, MT19937, Philox, SFC64)]
generators += [np.random.default_rng(child) for _ in range(2) for child in SeedSequence().spawn(2)]
generators = pickle.loads(pickle.dumps(generators))


def chain(rng):
    assert isinstance(rng, (np.random.RandomState, np.random.Generator)), (
        "not a numpy generator any more"
    )
    position, trace = 0.0, []
    for _ in range(50):
        proposal = position + rng.normal()
        if np.log(rng.uniform()) < (position**2 - proposal**2) / 2:
            position = proposal
        trace.append(position)
    return trace


chains = np.array([chain(rng) for rng in generators])
assert len({trace.tobytes() for trace in chains}) == len(chains), "two chains share a stream"
print(hashlib.sha256(chains.tobytes()).hexdigest())
