"""A task's streams follow the task, and not the worker that happens to run it."""

import random

import numpy as np
import pytest
from support import (
    are_distinct,
    needs,
    posix_only,
    program,
    repeats_only_under_the_lock,
)

from detsdk._system.cpus import usable_cores

METHODS = [pytest.param("fork", marks=posix_only), "spawn"]
EVERY_METHOD = """
        def tagged(number):
            return [number, function()]

        def every_method(pool):
            items, pairs = range(8), [(n, n) for n in range(8)]
            return [
                pool.map(function, items),
                pool.map_async(func=function, iterable=iter(items)).get(),
                pool.starmap(function, pairs), pool.starmap_async(function, pairs).get(),
                list(pool.imap(function, items, chunksize=workers)),
                [drawn for _, drawn in sorted(pool.imap_unordered(tagged, items))],
                [result.get() for result in [pool.apply_async(function) for _ in items]],
                pool.apply(function, (1,)),
                list(pool.imap(abs, (np.random.default_rng().random() for _ in items))),
            ]

        def executing(pool):
            futures = [pool.submit(function, n) for n in range(8)]
            mapped = pool.map(function, range(8), "abcdefgh", chunksize=workers)
            return [[future.result() for future in futures], list(mapped)]

        workers = int(sys.argv[1]) if sys.argv[1:] else 2
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_process_pools(method, assert_repeats):
    source = f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        function = draw
        {EVERY_METHOD}
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            with context.Pool(workers) as pool:
                results = every_method(pool)
            with ProcessPoolExecutor(workers, context) as pool:
                show(all=[results, executing(pool), draw()])
    """
    assert_repeats(source, again_with=[1 if method == "spawn" else 3])


@pytest.mark.by_version
@pytest.mark.slow
def test_thread_pools():
    source = f"""
        from concurrent.futures import ThreadPoolExecutor
        from multiprocessing.pool import ThreadPool
        function = fresh
        {EVERY_METHOD}
        with (
            ThreadPool(workers, len, ["an initializer"]) as pool,
            ThreadPoolExecutor(workers, "", str) as executor,
        ):
            show(all=[every_method(pool), executing(executor), fresh()])
    """
    repeats_only_under_the_lock(source, again_with=[5])


@needs("joblib", "loky", "multiprocess")
def test_joblib_loky_and_multiprocess(assert_repeats):
    source = f"""
        import loky, multiprocess
        from joblib import Parallel, delayed
        function = draw
        {EVERY_METHOD}
        def parallel(function, **options):
            tasks = (delayed(lambda drawn: [drawn, function()])(fresh()) for _ in range(12))
            return Parallel(workers, **options)(tasks)

        if __name__ == "__main__":
            with multiprocess.get_context("spawn").Pool(workers) as pool:
                show(
                    multiprocess=every_method(pool),
                    joblib=[parallel(draw), parallel(draw), parallel(fresh, backend="threading")],
                    forked=Parallel(workers, "multiprocessing")(delayed(draw)() for _ in range(12)),
                    loky=executing(loky.get_reusable_executor(workers)),
                )
    """
    assert_repeats(source, again_with=[3])


@needs("joblib")
def test_joblib_with_one_job_draws_from_the_parent_and_older_workers_get_locked():
    found = program(
        """
        from joblib import Parallel, delayed
        def run(jobs, function=draw):
            return Parallel(jobs)(delayed(function)() for _ in range(4))
        run(2)
        results = []
        for jobs in 2, 2, 1:
            detsdk.lock(1)
            results.append(run(jobs))
        show(results=results, threads=run(2, lambda: detsdk.status().threads))
        """,
        None,
    )
    first, again, alone = found["results"]
    assert first == again
    assert [row[2:] for row in alone] == [row[2:] for row in first]
    assert [row[1] for row in alone] == np.random.RandomState(1).rand(4).tolist()
    assert found["threads"] == [1] * 4


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_seed_in_the_initializer_keeps_its_meaning(method):
    found = program(f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        def seed(number):
            np.random.seed(number)

        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            with context.Pool(2, seed, (1,)) as pool, context.Pool(1, detsdk.lock, (7,)) as locking:
                with ProcessPoolExecutor(1, context, initializer=seed, initargs=(1,)) as executor:
                    show(
                        pool=pool.map(draw, range(8), 1), locking=locking.map(draw, range(8)),
                        executor=list(executor.map(draw, range(8))),
                    )
    """)
    expected = np.random.RandomState(1).rand(8).tolist()
    assert [row[1] for row in found["executor"]] == expected
    assert {row[1] for row in found["pool"]} <= set(expected)
    assert are_distinct([row[:1] + row[2:] for row in found["pool"]])
    assert [row[1] for row in found["locking"]] == np.random.RandomState(7).rand(8).tolist()
    assert found["locking"][0][0] == random.Random(7).random()


@posix_only
def test_a_seed_from_before_the_pool_is_kept_where_it_repeats_and_else_decides_the_tasks():
    found = program("""
        import multiprocessing
        def run(seed, *args, **options):
            detsdk.lock(1)
            np.random.seed(seed)
            with multiprocessing.get_context("fork").Pool(*args, **options) as pool:
                return [row[1] for row in pool.map(draw, range(6), 1)]
        show(
            alone=run(5, 1),
            anew=run(5, 2, maxtasksperchild=1),
            shared=[run(5, 2), run(5, 3), run(6, 2)],
        )
    """)
    expected = np.random.RandomState(5).rand(6).tolist()
    assert (found["alone"], found["anew"]) == (expected, expected[:1] * 6)
    two, three, other_seed = found["shared"]
    assert two == three
    assert are_distinct([two, other_seed])


@posix_only
def test_a_task_that_seeds_itself_does_not_reach_the_next():
    found = program("""
        import multiprocessing
        def task(seed):
            if seed:
                np.random.seed(seed)
            return np.random.rand()
        def run(seeds):
            detsdk.lock(1)
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.map(task, seeds)
        show(with_seed=run([5, 0]), without=run([0, 0]))
    """)
    assert found["with_seed"] == [np.random.RandomState(5).rand(), found["without"][1]]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_workers_get_one_thread_unless_a_count_was_chosen(method):
    source = f"""
        import multiprocessing, threadpoolctl
        def counts():
            pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            return [detsdk.status().ok, detsdk.status().threads, *pools]
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                show(worker=pool.apply(counts), parent=counts())
    """
    found = program(source)
    assert (found["worker"], found["parent"][1]) == ([True, 1, 1], usable_cores())
    assert program(source, threads=2)["worker"][:2] == [True, 2]
    assert program(source, env={"OMP_NUM_THREADS": "2"})["worker"][:2] == [True, 2]


@pytest.mark.by_version
@pytest.mark.smoke
@pytest.mark.slow
def test_pools_raise_what_they_did():
    source = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

        def failure(action):
            try:
                return action()
            except Exception as error:
                return type(error).__name__

        def broken():
            yield 1
            raise KeyError

        class Own(ThreadPoolExecutor):
            def submit(self, function, *args):
                return super().submit(str, (function.__name__, args))

        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
            with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
                show(seen=list(map(failure, [
                    lambda: pool.map(int, ["x"]),
                    lambda: pool.map(int, 3),
                    lambda: pool.map(int, []),
                    lambda: pool.starmap(int, [3]), lambda: list(pool.imap(int, broken())),
                    lambda: pool.apply(lambda: 0), lambda: pool.apply(dict, (), {"self": 1}),
                    lambda: context.Pool(1, 3),
                    lambda: context.Pool(0),
                    lambda: context.Pool(size=1),
                    lambda: executor.submit(), lambda: list(executor.map(int)),
                    lambda: executor.submit(dict, fn=1, self=2).result(),
                    lambda: list(executor.map(int, "x")),
                    lambda: executor.map(int, "1", chunksize=0),
                    lambda: list(Own().map(int, "1")),
                ])))
    """
    assert program(source) == program(source, None)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_workers_that_start_after_the_block_are_not_locked(method):
    source = f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        def task(barrier):
            barrier.wait()
            return [detsdk.status().locked, random.random(), *fresh()]
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            with detsdk.lock(1):
                pool = ProcessPoolExecutor(2, context)
            with pool, context.Manager() as manager:
                show(rows=list(pool.map(task, [manager.Barrier(2)] * 2)))
    """
    first, second = program(source, None)["rows"]
    assert (first[0], second[0], are_distinct([first[1:], second[1:]])) == (False, False, True)


@posix_only
def test_a_state_that_the_initializer_sets_is_kept():
    found = program("""
        import multiprocessing
        state = random.Random(7).getstate()
        with multiprocessing.get_context("fork").Pool(1, random.setstate, [state]) as pool:
            show(drawn=pool.apply(draw))
    """)
    assert found["drawn"][0] == random.Random(7).random()
