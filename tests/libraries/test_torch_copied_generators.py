"""Generator objects that a torch DataLoader copies into its workers."""

import copy
import random

import numpy as np
from support import are_distinct, fresh, needs, numbers, posix_only, program, refuses, warns

import detsdk

pytestmark = [posix_only, needs("torch")]


def draw_from(generator):
    if hasattr(generator, "random"):
        return generator.random()
    import torch

    return torch.rand((), generator=generator, dtype=torch.float64).item()


class Noisy:
    def __init__(self, generator, size=4):
        self.transform, self.size = {"generator": generator}, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return draw_from(self.transform["generator"])


def epochs(dataset, count=2, workers=2, **options):
    from torch.utils.data import DataLoader

    if workers:
        options["multiprocessing_context"] = "fork"
    loader = DataLoader(dataset, num_workers=workers, collate_fn=list, **options)
    return [numbers(list(loader)) for _ in range(count)]


def seeded_kinds():
    import torch

    return [
        np.random.default_rng,
        np.random.RandomState,
        random.Random,
        lambda seed: torch.Generator().manual_seed(seed),
    ]


def first_draws(generator, count):
    return [draw_from(generator) for _ in range(count)]


COPIES = """
    import torch
    from torch.utils.data import DataLoader

    UNSEEDED, SEEDED, MOVED = np.random.default_rng(), random.Random(1), random.Random(2)

    class Noise:
        def __init__(self, start):
            self.own = np.random.default_rng(), np.random.RandomState(), random.Random()
            self.seeded = np.random.default_rng(3)
            self.torch = torch.Generator() if start == "fork" else None  # torch cannot send one
        def __len__(self):
            return 4
        def __getitem__(self, index):
            each = *self.own, self.seeded, UNSEEDED, SEEDED, MOVED
            last = torch.rand((), generator=self.torch, dtype=torch.float64).item()
            return [*(generator.random() for generator in each), last]

    def epochs(start, **options):
        options.update(num_workers=2, collate_fn=list, multiprocessing_context=start)
        loader = DataLoader(Noise(start), **options)
        return [[row for batch in loader for row in batch] for _ in range(2)]

    if __name__ == "__main__":
        MOVED.random()
        show(
            fork=epochs("fork"),
            persistent=epochs("fork", persistent_workers=True),
            spawn=sys.argv[1:] and epochs("spawn"),
            ok=detsdk.status().ok,
        )
"""


def test_copies_differ_by_worker_and_epoch_and_repeat_from_run_to_run():
    first, again = (program(COPIES, 1, "spawn") for _ in range(2))
    assert first == again
    assert first.pop("ok")
    assert [name for name, rows in first.items() if not are_distinct(rows)] == []
    first_workers, second_workers, *_ = program(COPIES, None)["fork"][0]
    assert first_workers == second_workers


@fresh
def test_a_program_that_repeats_no_draw_keeps_its_numbers():
    from torch.utils.data import get_worker_info

    def seed_in_place(worker):
        generator = get_worker_info().dataset.transform["generator"]
        getattr(generator, "manual_seed", generator.seed)(worker)

    def derive(worker):
        transform = get_worker_info().dataset.transform
        transform["generator"] = random.Random(transform["generator"].random() + worker)

    def results():
        unseeded = np.random.default_rng()
        expected = first_draws(copy.deepcopy(unseeded), 8)
        assert numbers(epochs(Noisy(unseeded), workers=1, persistent_workers=True)) == expected
        assert epochs(Noisy(unseeded), workers=0) == [expected[:4], expected[4:]]
        return [
            *(epochs(Noisy(kind(0)), count=1, workers=1) for kind in seeded_kinds()),
            *(epochs(Noisy(kind(0)), worker_init_fn=seed_in_place) for kind in seeded_kinds()[1:]),
            epochs(Noisy(random.Random(0)), worker_init_fn=derive),
        ]

    plain = results()
    detsdk.lock(1)
    assert results() == plain
    assert detsdk.status().ok


@fresh
def test_the_programs_own_seed_decides_the_streams_of_the_copies():
    def results(lock_seed, own_seed):
        detsdk.lock(lock_seed)
        return [epochs(Noisy(kind(own_seed))) for kind in seeded_kinds()]

    first = results(1, 5)
    assert all(map(are_distinct, first))
    assert results(2, 5) == first
    assert not set(numbers(first)) & set(numbers(results(1, 6)))
    assert first[0][0][::2] == first_draws(np.random.default_rng(5), 2)
    assert are_distinct(epochs(Noisy(np.random.default_rng(5)), workers=1))


@fresh
def test_a_seed_before_each_pass_gives_the_same_pass_and_equal_seeds_do_not_disturb_each_other():
    detsdk.lock(1)
    generator = random.Random(0)
    validation = Noisy(generator)
    first = epochs(validation, 1)
    generator.seed(0)
    assert epochs(validation, 1) == first
    training = Noisy(random.Random(0))
    passes = [(epochs(training, 1), epochs(validation, 1)) for _ in range(2)]
    assert are_distinct([each for each, _ in passes])
    assert are_distinct([first, *(each for _, each in passes)])


@fresh
def test_twins_stay_equal_and_a_large_dataset_hides_no_generator():
    class Pair(Noisy):
        def __getitem__(self, index):
            return [draw_from(each) for each in self.transform["generator"]]

    detsdk.lock(1)
    original = random.Random()
    drawn = numbers(epochs(Pair([original, copy.deepcopy(original)])))
    assert drawn[::2] == drawn[1::2]
    assert are_distinct(drawn[::2])
    large = Noisy(np.random.default_rng())
    vars(large).update({f"part {n}": [[each] for each in range(1000)] for n in range(6)})
    large.transform = vars(large).pop("transform")
    assert are_distinct(epochs(large))


@fresh
def test_a_snapshot_takes_the_copies_back_too():
    detsdk.lock(1)
    datasets = Noisy(random.Random(0)), Noisy(np.random.default_rng())
    for dataset in datasets:
        epochs(dataset, 1)
        saved, second = detsdk.snapshot(), epochs(dataset, 1)
        detsdk.restore(saved)
        assert epochs(dataset, 1) == second


def stream_of(generator, iterate):
    from torch.utils.data import IterableDataset

    class Stream(IterableDataset):
        __module__ = "__main__"

        def __iter__(self):
            return iterate(generator)

    return Stream()


def own_share(items):
    from torch.utils.data import get_worker_info

    return items[get_worker_info().id :: get_worker_info().num_workers]


def shuffled_share(generator):
    yield from own_share(generator.permutation(20).tolist())


def noisy_share(generator):
    for _ in own_share(range(8)):
        yield generator.random()


@fresh
def test_an_iterable_dataset_keeps_the_shuffle_that_its_workers_share():
    detsdk.lock(1)
    first, second = epochs(stream_of(np.random.default_rng(), shuffled_share))
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second
    seeded = stream_of(np.random.default_rng(0), shuffled_share)
    assert epochs(seeded, 1) == [np.random.default_rng(0).permutation(20).tolist()]
    endless = stream_of(random.Random(), lambda generator: (generator.random() for _ in range(3)))
    assert are_distinct(epochs(endless))
    assert detsdk.status().ok
    with warns("In every epoch"):
        assert sorted(*epochs(seeded, 1)) == list(range(20))
    assert not detsdk.status().ok


@fresh
def test_copies_that_cannot_be_told_apart_safely_make_the_report_not_ok():
    detsdk.lock(1)
    with warns("Every loader worker draws the same numbers .* in Stream"):
        epochs(stream_of(np.random.default_rng(), noisy_share), 1)
    assert not detsdk.status().ok
    detsdk.lock(1, strict=True)
    with refuses("Every loader worker"):
        epochs(stream_of(np.random.default_rng(), noisy_share), 1)
    detsdk.lock(1, strict=False)  # or the process would fail at its exit


@fresh
def test_a_draw_that_each_worker_makes_once_makes_the_report_not_ok():
    class LazilyShuffled(Noisy):
        order = None

        def __getitem__(self, index):
            self.order = self.order or self.transform["generator"].permutation(40).tolist()
            return self.order[index]

    detsdk.lock(1)
    with warns("for its first batch only"):
        epochs(LazilyShuffled(np.random.default_rng(0), 40), 1)
    assert not detsdk.status().ok
