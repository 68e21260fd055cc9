"""Streams three epochs from forked workers that each create an unseeded numpy Generator when
iteration starts.

needs: torch, numpy
kind: fixable
seeded: yes
source: https://github.com/pytorch/pytorch/issues/41329
"""

import hashlib

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class NoisyStream(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        rng = np.random.default_rng()
        for record in range(worker.id, 12, worker.num_workers):
            noise = rng.normal(size=4)
            yield record + noise, noise[0]


if __name__ == "__main__":
    loader = DataLoader(NoisyStream(), batch_size=3, num_workers=2, multiprocessing_context="fork")
    records, draws = map(torch.cat, zip(*(batch for epoch in range(3) for batch in loader)))
    assert len(set(draws.tolist())) == 36, "workers or epochs repeat an augmentation"
    print(hashlib.sha256(records.numpy().tobytes()).hexdigest())
