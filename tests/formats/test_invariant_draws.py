"""The numbers that a seed gives under `worker_invariant` are stored results too."""

import json

from support import ROOT, needs, program

POOL = """
    from concurrent.futures import ThreadPoolExecutor

    def task(_):
        return [random.randrange(10**9), np.random.randint(10**9), random.Random().randrange(10**9)]

    with ThreadPoolExecutor(2) as pool:
        show(tasks=list(pool.map(task, range(3))), after=task(0))
"""
LOADER = """
    import torch

    class Noise(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            drawn = random.randrange(10**9), np.random.randint(10**9), torch.randint(10**9, ())
            return torch.tensor([index, *drawn, random.Random().randrange(10**9)])

    loader = torch.utils.data.DataLoader(Noise(), 2, shuffle=True)
    show(epochs=[[batch.tolist() for batch in loader] for _ in range(2)])
"""


def stored(name):
    return json.loads((ROOT / "tests/stored/invariant-draws-1.json").read_text())[name]


def test_tasks_give_their_stored_numbers():
    assert program(POOL, worker_invariant=True) == stored("pool")


@needs("torch")
def test_a_loader_gives_its_stored_numbers():
    assert program(LOADER, worker_invariant=True) == stored("loader")
