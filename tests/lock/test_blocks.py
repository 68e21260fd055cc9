"""`with lock(seed)` in threads and tasks that overlap."""

import asyncio
import contextlib
import multiprocessing
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from random import random as aliased

import pytest
from support import fresh, needs, posix_only, warns

import detsdk

SEEDS = [7, 7, 8, 7]


def plain_step():
    import numpy as np

    return [
        *(random.random(), aliased(), random.gauss(0, 1), random.sample(range(999), 2)),
        *(np.random.rand(), np.random.randn(), np.random.permutation(5).tolist()),
        *(np.random.default_rng().random(), random.Random().random()),
    ]


def torch_step():
    import torch

    with torch.inference_mode():
        dropped = torch.nn.functional.dropout(torch.ones(9))
    with torch.random.fork_rng():
        torch.manual_seed(1)
        seeded = torch.rand(1)
    drawn = (
        torch.randn(2),
        torch.randperm(5),
        torch.ones(99).multinomial(2),
        torch.rand_like(seeded),
    )
    made = (
        torch.nn.Linear(2, 1).weight,
        torch.randint(99, [2]),
        torch.native_dropout(dropped, 0.5, True)[0],
    )
    return [each.tolist() for each in (dropped, seeded, *drawn, *made)]


def answer(seed, step, pause=lambda: None):
    with detsdk.lock(seed) as report:
        assert (report.seed, detsdk.status().seed, report.ok) == (seed, seed, True)
        return [(step(), pause())[0] for _ in range(3)]


def overlapping(step):
    barrier = threading.Barrier(len(SEEDS), timeout=60)
    with ThreadPoolExecutor(len(SEEDS)) as pool:
        return list(pool.map(lambda seed: answer(seed, step, barrier.wait), SEEDS))


@pytest.mark.parametrize("outer", [None, [], ["seeds"]])
@fresh
def test_threads_get_what_they_would_alone_and_leave_the_process_as_it_was(outer):
    import numpy as np

    if outer is not None:
        detsdk.lock(1, skip=outer)
    alone = [answer(seed, plain_step) for seed in SEEDS]
    np.random.randn()  # leaves a spare normal
    before = random.getstate(), repr(np.random.get_state()), aliased, detsdk.status().seed
    assert overlapping(plain_step) == alone
    assert before == (random.getstate(), repr(np.random.get_state()), aliased, detsdk.status().seed)
    assert type(aliased) is type(len)
    assert detsdk.status().locked == detsdk.status().ok == (outer is not None)


@fresh
def test_a_thread_outside_any_block_goes_on_with_its_own_numbers():
    import numpy as np

    detsdk.lock(1)
    drawn, done = [], threading.Event()

    def draw():
        while not done.wait(0.0005):
            drawn.append((random.random(), np.random.rand()))

    alone = [answer(seed, plain_step) for seed in SEEDS]
    (thread := threading.Thread(target=draw)).start()
    try:
        assert [overlapping(plain_step) for _ in range(3)] == [alone] * 3
        assert answer(7, plain_step, lambda: done.wait(0.01)) == alone[0]
    finally:
        done.set()
        thread.join()
    python, numpy = random.Random(1), np.random.RandomState(1)
    assert drawn == [(python.random(), numpy.rand()) for _ in drawn] != []


def in_tasks(step, call):
    async def request(seed):
        steps = []
        with detsdk.lock(seed):
            for _ in range(3):
                steps.append(await call(step))
        return steps

    async def serve():
        return await asyncio.gather(*map(request, SEEDS))

    return asyncio.run(serve())


async def after_the_others(step):
    await asyncio.sleep(0)
    return step()


@fresh
def test_tasks_get_what_they_would_alone():
    import numpy  # noqa: F401

    assert in_tasks(plain_step, after_the_others) == [answer(seed, plain_step) for seed in SEEDS]
    first, second, other, _ = in_tasks(plain_step, asyncio.to_thread)
    assert first == second != other
    assert not detsdk.status().locked


@needs("torch", "anyio")
@fresh
def test_torch():
    import anyio.to_thread
    import torch

    detsdk.lock(1, threads=1)
    alone, before = [answer(seed, torch_step) for seed in SEEDS], torch.get_rng_state()
    assert overlapping(torch_step) == alone
    for call in after_the_others, asyncio.to_thread, lambda step: anyio.to_thread.run_sync(step):
        assert in_tasks(torch_step, call) == alone
    assert torch.equal(torch.get_rng_state(), before)
    assert torch._C._len_torch_dispatch_stack() == 0


@needs("tensorflow")
@fresh
def test_blocks_take_turns_with_tensorflows_generator_or_say_that_they_cannot():
    detsdk.lock(1, skip=["audit"])
    import tensorflow as tf

    def step():
        return tf.random.uniform([2]).numpy().tolist()

    alone = [answer(seed, step) for seed in SEEDS]
    with ThreadPoolExecutor(4) as pool:
        pause = threading.Event().wait
        assert list(pool.map(lambda seed: answer(seed, step, lambda: pause(0.01)), SEEDS)) == alone
    with warns("tensorflow was in use"):
        in_tasks(step, after_the_others)
    assert not detsdk.status().ok


@fresh
def test_other_ways_to_write_the_block():
    def seeded(seed):
        return detsdk.lock(seed)

    def request(seed):
        with contextlib.ExitStack() as stack:
            stack.enter_context(detsdk.lock(seed))
            barrier.wait()
            drawn = [random.random()]
            block = detsdk.lock(seed + 1)
            with block:
                drawn.append(random.random())
            drawn.append(random.random())
            detsdk.lock(seed)
            drawn.append(random.random())
        with seeded(seed) if seed else contextlib.nullcontext():
            barrier.wait()
            return [*drawn, random.random()]

    barrier, seven = threading.Barrier(3, timeout=60), random.Random(7)
    first, second = seven.random(), seven.random()
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(request, [7] * 3))
    assert answers == [[first, random.Random(8).random(), second, first, first]] * 3
    assert not detsdk.status().locked


@fresh
def test_a_request_can_outlast_a_block_of_the_main_thread():
    inside, ended, drawn = threading.Event(), threading.Event(), []

    def request():
        with detsdk.lock(7):
            inside.set()
            ended.wait(60)
            drawn.append(random.random())

    before = random.getstate()
    with detsdk.lock(1):
        (thread := threading.Thread(target=request)).start()
        inside.wait(60)
        assert random.random() == random.Random(1).random()
    assert (random.getstate(), detsdk.status().locked) == (before, False)
    ended.set()
    thread.join()
    assert (drawn, random.getstate()) == ([random.Random(7).random()], before)
    assert not detsdk.status().locked


@posix_only
@fresh
def test_a_blocks_children_and_late_imports_follow_its_seed():
    import warnings

    warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads

    def send(queue):
        queue.put(plain_step())

    def request(seed):
        with detsdk.lock(seed):
            context, own = multiprocessing.get_context("fork"), plain_step()
            queue, drawn = context.SimpleQueue(), []
            for _ in range(2):
                (child := context.Process(target=send, args=[queue])).start()
                drawn.append(queue.get())
                child.join()
            return [own, *drawn]

    with ThreadPoolExecutor(1) as pool:
        first, second = pool.map(request, [7, 7])
    assert first == second == request(7)
    assert len({each[4] for each in first}) == 3


@fresh
def test_a_search_for_generators_does_not_break_another_threads_tuples():
    import sys

    from detsdk._libraries.numpy.generators import seeded_by_lock

    def build():
        while not done.is_set():
            tuple(each for each in range(10**4))

    done = threading.Event()
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(build)
        for _ in range(20):
            list(seeded_by_lock())
        done.set()
    assert tuple(len(list(seeded_by_lock())) for _ in range(20)) == (0,) * 20
    assert building.exception() is None
