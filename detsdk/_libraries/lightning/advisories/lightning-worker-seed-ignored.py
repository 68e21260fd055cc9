"""With Lightning's worker seeding, a worker's torch draws must follow the seed and the epoch."""

import sys
from importlib import import_module

import torch


class Noise(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.randint(10**6, ())


if __name__ == "__main__":
    fabric = "lightning.fabric" if sys.argv[1] == "lightning" else "lightning_fabric"
    seeding = import_module(f"{fabric}.utilities.seed")
    draws = []
    for seed in (1, 2):
        seeding.seed_everything(seed, workers=True)
        loader = torch.utils.data.DataLoader(
            Noise(), num_workers=1, worker_init_fn=seeding.pl_worker_init_function
        )
        draws += [int(batch) for _epoch in range(2) for batch in loader]
    print(
        "OK" if len(set(draws)) == 4 else "BAD",
        "draws for 2 seeds x 2 epochs",
        draws,
        "want all different",
    )
