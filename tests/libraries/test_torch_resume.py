"""A job over DataLoaders that is stopped at any step goes on with the same bits."""

import gc
import itertools
import os
import warnings

import pytest
from support import call, fresh, needs, posix_only, refuses, warns

import detsdk

pytestmark = [needs("torch"), posix_only]
WORKERS = {"num_workers": 2}
PERSISTENT = {"num_workers": 2, "persistent_workers": True}


def prepare():
    detsdk.lock(0, threads=1)
    from support import loaders

    gc.freeze()  # each snapshot searches the heap, most of which is torch's own
    warnings.simplefilter("error", detsdk.DeterminismWarning)
    warnings.filterwarnings("ignore", "batches-read-again.* of (Stream|Buffered)")
    return loaders


def check(kind, cases, **options):
    """Resume at each step with each recipe. A negative step lies between two epochs."""
    loaders = prepare()
    whole = loaders.run(kind, stops=[stop for stop, _ in cases], **options)
    for stop, recipe in cases:
        resumed = loaders.run(kind, recipe, whole.checkpoints[stop], **options)
        assert resumed.follows(whole), (kind, stop, recipe, options)
    return whole


@fresh
def test_every_recipe_resumes_without_workers():
    loaders = prepare()
    recipes = "next", "continue", "fast", "from the start"
    for kind in loaders.KINDS:
        whole = check(kind, list(itertools.product([1, 4, -4, 7], recipes)))
        assert whole.digests == loaders.run(kind).digests  # a snapshot changes nothing


@fresh
def test_workers_resume():
    check("shuffled", [(1, "fast"), (7, "next")], **WORKERS)
    check("own generator", [(4, "next"), (-8, "next"), (7, "fast")], **PERSISTENT)
    check("stream", [(4, "next"), (7, "fast")], **PERSISTENT)
    check("stateful", [(2, "fast"), (7, "fast")], **WORKERS)


@pytest.mark.extended
@fresh
def test_workers_resume_with_every_kind_of_loader():
    for kind, options in itertools.product(prepare().KINDS, [WORKERS, PERSISTENT]):
        check(kind, list(itertools.product([1, 4, -4, 7], ["next", "fast"])), **options)


@fresh
def test_a_large_state_is_not_copied_after_each_batch():
    loaders = prepare()
    check("buffered", [(2, "fast"), (-4, "next"), (7, "next")], **PERSISTENT)

    def copies(_):
        return loaders.data.get_worker_info().dataset.copies

    counts = list(loaders.data.DataLoader(loaders.Buffered(), num_workers=1, collate_fn=copies))
    assert counts[1:] == [counts[1], counts[1]]


@fresh
def test_a_state_dict_that_a_library_has_written_is_not_called():
    loaders = prepare()

    class Transforming(loaders.torch.nn.Module, loaders.Augmented):
        pass

    dataset, calls = Transforming(), []
    dataset.register_state_dict_pre_hook(lambda *_: calls.append(1))
    assert (len(list(loaders.data.DataLoader(dataset))), calls) == (loaders.SIZE, [])


@fresh
def test_a_rank_resumes_from_the_first_ranks_snapshot_or_says_why_not():
    loaders = prepare()

    def follows(kind, stop, **options):
        os.environ["RANK"] = "0"
        firsts = loaders.run(kind, stops=[stop], **options).checkpoints[stop]["random"]
        os.environ["RANK"] = "1"
        whole = loaders.run(kind, stops=[stop], **options)
        saved = {**whole.checkpoints[stop], "random": firsts}
        return loaders.run(kind, "next", saved, **options).follows(whole)

    loaders.Noisy = lambda _: range(2)  # a validation without generators of a rank's own
    loaders.ignored.append("other ranks")
    assert follows("global noise", 6, num_workers=1)
    options = {"num_workers": 1, "persistent_workers": True}
    assert follows("global noise", 2, **options)
    assert follows("no noise", 6, **options)
    assert follows("one seed", 6)
    warnings.resetwarnings()
    with warns("a generator of the loader of Augmented had another seed"):
        follows("seed by rank", 6)
    with warns("lacks what this rank's persistent workers had drawn"):
        assert not follows("global noise", 6, **options)


@fresh
def test_a_rank_that_only_its_group_names_does_not_pass_with_anothers_snapshot():
    torch = prepare().torch
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def join(rank):
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())

    join(0)
    detsdk.restore(saved := detsdk.snapshot())
    join(1)
    warnings.resetwarnings()
    with warns("lacks the generators of rank 1"):
        detsdk.restore(saved)
    assert not detsdk.status().ok


@fresh
def test_a_cycle_over_a_loader_is_named_and_other_cycles_are_not():
    loaders = prepare()
    warnings.simplefilter("ignore", detsdk.DeterminismWarning)

    def unsaved(wrap, count, **options):
        loaders.Job()
        batches = wrap(loaders.data.DataLoader(loaders.Noisy(), 3, shuffle=True, **options))
        list(itertools.islice(batches, count))
        return list(detsdk.snapshot()["unsaved"])

    def converted(loader):
        return itertools.cycle(batch.double() for _, batch in enumerate(loader))

    def beside(loader):
        spinner, fixed = itertools.cycle("|/-="), itertools.cycle([loaders.torch.ones(1)] * 3)
        return zip(itertools.chain(loader, loader), spinner, fixed)

    for count in 1, 4, 6:
        assert unsaved(beside, count) == []
        for wrap in itertools.cycle, converted:
            assert unsaved(wrap, count) == ["torch loader cycle"], (wrap, count)
    assert not detsdk.status().ok
    assert unsaved(itertools.cycle, 6, num_workers=1) == ["torch loader cycle"]
    assert unsaved(beside, 6, num_workers=1) == []


@fresh
def test_a_pass_that_the_lock_has_missed_is_named_by_every_snapshot():
    loaders = prepare()
    loader = loaders.data.DataLoader(range(4))
    assert detsdk.snapshot()["unsaved"] == {}
    next(_batches := loader._get_iterator())
    warnings.simplefilter("ignore")
    for _ in range(2):
        assert list(detsdk.snapshot()["unsaved"]) == ["torch loader position"]


def in_new_process(stop, context):
    loaders = prepare()
    import torch

    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": context}
    saved = torch.load("checkpoint.pt", weights_only=True) if stop is None else None
    job = loaders.run("shuffled", "fast", saved, [stop], **options)
    if stop:
        torch.save(job.checkpoints[stop], "checkpoint.pt")
    return list(job.digests.values())


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.extended)])
def test_a_new_process_resumes(context):
    whole = call(in_new_process, stop=6, context=context)
    assert call(in_new_process, stop=None, context=context) == whole[6:]


@fresh
def test_a_resumed_run_can_be_stopped_again_in_the_same_epoch():
    loaders = prepare()
    for kind, options in [("stream", {}), ("lazy sampler", {}), ("shuffled", PERSISTENT)]:
        whole = loaders.run(kind, stops=[5], **options)
        second = loaders.run(kind, "fast", whole.checkpoints[5], [6], **options)
        assert loaders.run(kind, "next", second.checkpoints[6], **options).follows(whole)


@fresh
def test_fast_forward_loads_no_skipped_batch_or_says_so():
    loaders = prepare()
    for kind in "shuffled", "stateful":
        saved = loaders.run(kind, stops=[11]).checkpoints[11]
        loaders.loaded.clear()
        loaders.run(kind, "fast", saved)
        assert len(loaders.loaded) == loaders.BATCH
    saved = loaders.run("stream", stops=[11]).checkpoints[11]
    warnings.resetwarnings()
    with warns("has to read the 3 batches of Stream again"):
        loaders.run("stream", "fast", saved)

    job = loaders.Job(loaders.run("shuffled", stops=[3]).checkpoints[3])
    loader = loaders.data.DataLoader(**loaders.KINDS["shuffled"](), batch_size=3)
    assert detsdk.fast_forward(loader) == 0
    job.restore()
    with refuses("after 3 batches of this loader's pass, not 2"):
        detsdk.fast_forward(loader, 2)
    with refuses("DataLoader or a tf.data.Dataset, not list"):
        detsdk.fast_forward([])
    assert (detsdk.fast_forward(loader, 3), len(list(loader))) == (3, 1)
    assert (detsdk.fast_forward(loader), len(list(loader))) == (0, 4)


def shapes(loaders):  # noqa: C901
    """Return programs that take a job, and use their loaders in other ways than epoch by epoch."""

    def make(size=12, **options):
        return loaders.data.DataLoader(loaders.Noisy(size), batch_size=3, shuffle=True, **options)

    def forever(loader):
        while True:
            yield from loader

    def zipped(job):
        short, long = make(), make(18)
        job.restore()
        for _ in range(job.step // 4, 3):
            for first, second in itertools.islice(zip(short, long), job.step % 4, None):
                job.train(first + second)

    def twins_without_end(job):
        one, other = make(), make()
        job.restore()
        first, second = forever(one), forever(other)
        for _ in itertools.islice(first, job.step % 4):
            pass
        for _ in itertools.islice(second, job.step * 3 % 4):
            pass
        while job.step < 12:
            job.train(next(first) + next(second) + next(second) + next(second))

    def short_epochs(job):
        loader = make(30)
        job.restore()
        for _ in range(job.step // 4, 3):
            for batch in itertools.islice(loader, job.step % 4, 4):
                job.train(batch)

    def made_each_epoch(job):
        dataset = loaders.Noisy()
        job.restore()
        for _ in range(job.step // 4, 3):
            loader = loaders.data.DataLoader(dataset, batch_size=3, shuffle=True)
            for batch in itertools.islice(loader, job.step % 4, None):
                job.train(batch)

    def looks_first(job):
        loader, held_out = make(), make(9)
        looking = iter(held_out)
        next(looking), next(iter(loader))
        job.restore()
        for _ in range(job.step // 4, 3):
            for batch in itertools.islice(loader, job.step % 4, None):
                job.train(batch + sum(held_out) if job.step == 6 else batch)

    def restores_after_skipping(job):
        loader = make()
        for number in range(job.step // 4, 3):
            is_first = number == job.step // 4 and job.saved and not job.digests
            if is_first and not job.step % 4:
                job.restore()
            batches = iter(loader)
            if is_first and job.step % 4:
                list(itertools.islice(batches, job.step % 4))
                job.restore()
            for batch in batches:
                job.train(batch)

    return (
        zipped,
        twins_without_end,
        short_epochs,
        made_each_epoch,
        looks_first,
        restores_after_skipping,
    )


@fresh
def test_other_shapes_of_program_resume():
    loaders, wrong = prepare(), []
    for program in shapes(loaders):
        program(whole := loaders.Job(stops=[1, 3, 4, 6, 8]))
        for stop, saved in whole.checkpoints.items():
            program(resumed := loaders.Job(saved))
            wrong += [] if resumed.follows(whole) else [(program.__name__, stop)]
    assert not wrong, wrong


@fresh
def test_a_snapshot_after_break_resumes():
    loaders = prepare()

    def run(saved=None, stop=None, **options):
        job = loaders.Job(saved)
        loader = loaders.data.DataLoader(loaders.Noisy(), batch_size=2, shuffle=True, **options)
        job.restore()
        for batch in itertools.islice(loader, job.step, None):
            job.train(batch)
            if job.step == stop:
                break
        job.save("last")
        return job

    for stop, options in (1, {}), (3, {}), (3, WORKERS):
        saved = run(stop=stop, **options).checkpoints["last"]
        assert run(saved, **options).follows(run(**options))


@fresh
def test_a_wrong_resume_is_reported():
    loaders = prepare()
    saved = loaders.run("shuffled", stops=[6]).checkpoints[6]
    with warns("has not gone on from there"):
        loaders.run("shuffled", "next", {**saved, "step": 4})
    assert not detsdk.status().ok
    with warns("taken with other workers"):
        loaders.run("shuffled", "next", saved, num_workers=1)

    job = loaders.Job(loaders.run("shuffled", stops=[7]).checkpoints[7])
    rest = loaders.data.DataLoader(loaders.Noisy(), batch_sampler=[[0], [1]])
    job.restore()
    with warns("after 3 batches of Noisy"):
        for batch in rest:
            job.train(batch)

    loaders.Job()
    batches = iter(loaders.data.DataLoader(range(4), num_workers=1, in_order=False))
    next(batches)
    with warns("in_order=False"):
        assert "torch loader position" in detsdk.snapshot()["unsaved"]


@fresh
def test_worker_invariant_gives_the_same_run_with_any_workers():
    loaders = prepare()
    assert loaders.run("shuffled").digests != loaders.run("shuffled", num_workers=1).digests
    for kind, options in [
        ("shuffled", {"num_workers": 1, "prefetch_factor": 1}),
        ("own generator", PERSISTENT),
        ("lazy sampler", WORKERS),
    ]:
        alone = loaders.run(kind, stops=[6], invariant=True)
        together = loaders.run(kind, stops=[4, 6], invariant=True, **options)
        assert alone.digests == together.digests, kind
        assert loaders.run(kind, "fast", alone.checkpoints[6], invariant=True, **options).follows(
            alone
        )
        for saved in together.checkpoints.values():
            assert loaders.run(kind, "next", saved, invariant=True).follows(alone), kind

    loaders.Job(worker_invariant=True)
    loader = loaders.data.DataLoader(loaders.Noisy(), batch_sampler=[[0, 0], [0, 0]])
    draws = [float(sample[0]) for _ in range(2) for batch in loader for sample in batch]
    assert len(set(draws)) == 8
    with warns("cannot cover Stream"):
        list(loaders.data.DataLoader(loaders.Stream(), num_workers=1))


@needs("torch", "accelerate")
@fresh
def test_accelerates_skipping_resumes():
    from accelerate import Accelerator

    loaders = prepare()

    def run(job):
        accelerator = Accelerator(cpu=True)
        loader = accelerator.prepare(loaders.data.DataLoader(loaders.Noisy(), 3, shuffle=True))
        job.restore()
        for epoch in range(job.step // 4, 3):
            loader.set_epoch(epoch)
            rest = accelerator.skip_first_batches(loader, job.step % 4)
            assert len(rest) == 4 - job.step % 4
            for batch in rest if job.step % 4 else loader:
                job.train(batch)
        return job

    whole = run(loaders.Job(stops=[1, 3, 4, 6]))
    assert all(run(loaders.Job(saved)).follows(whole) for saved in whole.checkpoints.values())


@needs("torch", "torchdata")
@fresh
def test_torchdatas_loader_resumes():
    loaders = prepare()
    from torchdata.stateful_dataloader import StatefulDataLoader

    def run(kind, saved=None, stops=(), **options):
        job = loaders.Job(saved, stops)
        loader = StatefulDataLoader(**loaders.KINDS[kind](), batch_size=3, **options)
        if saved:
            loader.load_state_dict(saved["loader"])
        job.restore()
        while job.step < 12:
            for batch in loader:
                job.train(batch, loader=loader.state_dict)
            if -job.step in stops:
                job.save(-job.step, loader=loader.state_dict())
        return job

    wrong = []
    for kind, options in [
        *((kind, {}) for kind in ("shuffled", "stream", "stateful")),
        ("stream", WORKERS),
        ("shuffled", PERSISTENT),
        ("shuffled", {**WORKERS, "snapshot_every_n_steps": 2}),
        ("stateful", WORKERS),
    ]:
        whole = run(kind, stops=[4, -4, 7], **options)
        for stop, saved in whole.checkpoints.items():
            wrong += [] if run(kind, saved, **options).follows(whole) else [(kind, options, stop)]
    assert not wrong, wrong
