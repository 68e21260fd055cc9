"""The workers of torch's DataLoader."""

from support import (
    are_distinct,
    needs,
    posix_only,
    program,
)

TORCH = """
        import torch
        from torch.utils.data import DataLoader

        class Noise:
            def __len__(self):
                return 6
            def __getitem__(self, index):
                return [*draw(), torch.rand(1, dtype=torch.float64).item()]

        def epochs(count=2, **options):
            loader = DataLoader(Noise(), 2, num_workers=2, collate_fn=list, **options)
            return [list(loader) for _ in range(count)]
"""


@posix_only
@needs("torch", "cv2")
def test_torch_workers_and_epochs_differ_and_repeat(assert_repeats):
    assert_repeats(
        f"""{TORCH}
        import cv2

        class Grain(Noise):
            def __getitem__(self, index):
                return cv2.randu(np.zeros((1, 1)), 0, 1).item()

        def equally_seeded():
            rows = epochs(1, generator=torch.Generator().manual_seed(0))[0]
            return [row[2:4] for batch in rows for row in batch]

        grain = DataLoader(Grain(), 2, num_workers=2, collate_fn=list)
        drawn = [epochs(), epochs(persistent_workers=True), equally_seeded(), equally_seeded()]
        # One result, since OpenCV has a fixed default seed and alone would repeat without the lock.
        show(all=[drawn, list(grain), list(grain)])
        """,
    )


@posix_only
@needs("torch")
def test_torch_workers_keep_their_numbers_under_any_start_method_and_differ_by_rank():
    source = f"""{TORCH}
        def seed_worker(number):
            np.random.seed(number)

        def run(rank="0", **options):
            os.environ["RANK"] = rank
            if sys.argv[1:]:
                detsdk.lock(1)
            else:
                torch.manual_seed(1)
            return [row for batch in epochs(1, **options)[0] for row in batch]

        if __name__ == "__main__":
            spawned = sys.argv[1:] and run(multiprocessing_context="spawn")
            show(
                first=run(),
                second=run("1"),
                spawned=spawned,
                seeded=run("1", worker_init_fn=seed_worker),
            )
    """
    locked, plain = program(source, 1, "lock"), program(source, None)

    def shared(rows):
        return [[row[0], row[1], row[4]] for row in rows]

    assert shared(locked["first"]) == shared(plain["first"]) == shared(plain["second"])
    assert locked["spawned"] == locked["first"]
    assert are_distinct([locked["first"], locked["second"]])
    assert [row[1] for row in locked["seeded"]] == [row[1] for row in plain["seeded"]]
