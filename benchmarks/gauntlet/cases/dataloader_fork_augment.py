"""Loads two epochs with forked workers that augment with the global random, numpy and torch
generators.

needs: torch, numpy
kind: fixable
seeded: yes
source: https://github.com/pytorch/pytorch/issues/5059
"""

import hashlib
import random

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Augmented(Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        gain, shift, noise = (
            random.random(),
            np.random.rand(),
            torch.rand((), dtype=torch.float64).item(),
        )
        signal = np.sin(np.arange(8) * (index + 1)) * gain + shift + noise
        return signal, np.array([gain, shift, noise])


if __name__ == "__main__":
    loader = DataLoader(
        Augmented(), batch_size=4, shuffle=True, num_workers=2, multiprocessing_context="fork"
    )
    signals, draws = map(torch.cat, zip(*(batch for epoch in range(2) for batch in loader)))
    for column in draws.T:
        assert len(set(column.tolist())) == 32, "workers or epochs repeat an augmentation"
    print(hashlib.sha256(signals.numpy().tobytes()).hexdigest())
