"""Training jobs over DataLoaders that can be stopped at any step, and resumed in several ways."""

import copy
import hashlib
import io
import itertools
import os
import random

import numpy as np
import torch
from torch.utils import data

import detsdk

SIZE, BATCH, EPOCHS = 12, 3, 3
STEPS = SIZE // BATCH
loaded = []


def noise():
    return torch.rand(4) + np.random.randn() + random.random() + np.random.default_rng().random()


class Noisy(data.Dataset):
    def __init__(self, size=SIZE):
        self.size, self.unseeded, self.seeded = size, np.random.default_rng(), random.Random(5)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        loaded.append(index)
        return noise() + index + self.unseeded.random() + self.seeded.random()


class Augmented(data.Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return torch.rand(4) + index


class Stream(data.IterableDataset):
    """It shuffles in a buffer, by the generator that dropout uses."""

    def __init__(self):
        self.epoch = 0

    def __iter__(self):
        worker, buffer = data.get_worker_info(), []
        self.epoch += 1
        for index in range(worker.id, SIZE, worker.num_workers) if worker else range(SIZE):
            buffer.append(index)
            if len(buffer) > 4:
                yield noise() + buffer.pop(torch.randint(5, ())) + self.epoch
        yield from (noise() + each for each in buffer)
        random.random()


class Stateful(data.IterableDataset):
    def __init__(self):
        self.place = 0

    def __iter__(self):
        worker = data.get_worker_info()
        own = ([0, 1, 2], list(range(3, SIZE)))[worker.id] if worker else range(SIZE)
        while self.place < len(own):
            self.place += 1
            loaded.append(own[self.place - 1])
            yield noise() + own[self.place - 1]
        self.place = 0

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


class Buffered(Stateful):
    """Its state is too large to copy after each batch."""

    copies = 0

    def state_dict(self):
        self.copies += 1
        return {**super().state_dict(), "buffer": bytes(300_000)}


class Lazy(data.Sampler):
    """It draws at every index, and counts its epochs itself."""

    def __init__(self):
        self.epoch = 0

    def __len__(self):
        return SIZE

    def __iter__(self):
        self.epoch += 1
        return ((int(torch.randint(SIZE, ())) + self.epoch) % SIZE for _ in range(SIZE))


KINDS = {
    "shuffled": lambda: {"dataset": Noisy(), "shuffle": True},
    "own generator": lambda: {
        "dataset": Noisy(),
        "shuffle": True,
        "generator": torch.Generator().manual_seed(3),
    },
    "distributed": lambda: {
        "dataset": Noisy(2 * SIZE),
        "sampler": data.DistributedSampler(range(2 * SIZE), 2, 1),
    },
    "lazy sampler": lambda: {"dataset": Noisy(), "sampler": Lazy()},
    "stream": lambda: {"dataset": Stream()},
    "stateful": lambda: {"dataset": Stateful()},
}
OTHER_KINDS = {
    "buffered": lambda: {"dataset": Buffered()},
    "global noise": lambda: {"dataset": Augmented(), "shuffle": True},
    "one seed": lambda: {"dataset": Augmented(), "generator": torch.Generator().manual_seed(3)},
    "seed by rank": lambda: {
        "dataset": Augmented(),
        "generator": torch.Generator().manual_seed(int(os.environ["RANK"])),
    },
    "no noise": lambda: {"dataset": torch.rand(SIZE, 4), "shuffle": True},
}


def digest(*tensors):
    states = repr((random.getstate(), np.random.get_state()[1:3])).encode()
    parts = [each.detach().numpy().tobytes() for each in (*tensors, torch.get_rng_state())]
    return hashlib.sha256(b"".join([*parts, states])).hexdigest()[:12]


def stored(checkpoint):
    torch.save(checkpoint, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=True)


#: What the jobs' snapshots are told to ignore.
ignored = []


class Job:
    """It notes a digest after each step, and a checkpoint at the steps asked for."""

    def __init__(self, saved=None, stops=(), **options):
        detsdk.lock(0, threads=1, **options)
        self.model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.3))
        self.saved, self.stops, self.step = saved, stops, saved["step"] if saved else 0
        self.digests, self.checkpoints = {}, {}

    def restore(self):
        if self.saved:
            self.model.load_state_dict(self.saved["model"])
            detsdk.restore(self.saved["random"])

    def train(self, batch, **extra):
        self.model.zero_grad()
        self.model(batch.float()).square().mean().backward()
        with torch.no_grad():
            for each in self.model.parameters():
                each -= 0.001 * each.grad
        self.step += 1
        self.digests[self.step] = digest(batch, *self.model.parameters())
        if self.step in self.stops:
            self.save(self.step, **{name: get() for name, get in extra.items()})

    def save(self, name, **extra):
        model = copy.deepcopy(self.model.state_dict())
        random = detsdk.snapshot(ignore=ignored)
        checkpoint = {"model": model, "step": self.step, "random": random, **extra}
        self.checkpoints[name] = stored(checkpoint)

    def follows(self, whole):
        first = self.saved["step"]
        return self.digests == {step: each for step, each in whole.digests.items() if step > first}


def run(kind, recipe="next", saved=None, stops=(), *, invariant=False, **options):  # noqa: C901
    """Train for some epochs, with a validation in the midst of each."""
    job = Job(saved, stops, worker_invariant=invariant)
    loader = data.DataLoader(**{**KINDS, **OTHER_KINDS}[kind](), batch_size=BATCH, **options)
    held_out = data.DataLoader(Noisy(4), batch_size=2)
    job.restore()
    first, done = divmod(job.step, STEPS)
    is_at_last_batch = saved and not done and "is_between" not in saved
    if is_at_last_batch and recipe in ("continue", "fast"):
        first, done = first - 1, STEPS
    elif recipe == "from the start":
        first, done = 0, job.step
    for epoch in range(first, EPOCHS):
        if kind == "distributed":
            loader.sampler.set_epoch(epoch)
        if recipe == "fast":
            assert detsdk.fast_forward(loader) == done
            done = 0
        batches = iter(loader)
        if recipe == "next":
            for _ in itertools.islice(batches, done):
                pass
        for batch in batches:
            if done and recipe != "next":
                done -= 1
                continue
            if job.step % STEPS == 2:
                list(held_out)
            job.train(batch)
        done = done if recipe == "from the start" else 0
        del batches
        if -job.step in stops:
            job.save(-job.step, is_between=True)
    return job
