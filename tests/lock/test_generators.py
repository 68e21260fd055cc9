"""Generators that are made without a seed, and those that must stay unpredictable."""

import copy
import hashlib
import inspect
import os
import pickle
import random
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    are_distinct,
    control,
    fresh,
    needs,
    program,
    refuses,
    repeats_only_under_the_lock,
    script,
    warns,
)

import detsdk
from detsdk._libraries import PLUGIN_GROUP, parse_entry_points
from detsdk._random.keys import Key

pytestmark = pytest.mark.by_version


@pytest.mark.slow
def test_every_way_to_make_a_generator_without_a_seed():
    repeats_only_under_the_lock("""
        from numpy.random import MT19937, PCG64, SFC64, Generator, Philox, RandomState, SeedSequence

        class Dice(random.Random):
            __hash__ = None
            def seed(self, *args):
                super().seed(*args)

        def after(reseed, draw):
            return [(reseed(), draw())[1] for _ in range(3)]

        show(
            default=[np.random.default_rng().random() for _ in range(3)],
            legacy=[RandomState().rand() for _ in range(3)],
            spawned=[
                np.random.default_rng(s).random() for _ in "ab" for s in SeedSequence().spawn(2)
            ],
            bits=[Generator(kind()).random() for kind in (MT19937, PCG64, Philox, SFC64) * 2],
            python=[kind().random() for kind in (random.Random, Dice) * 2],
            reseeded=after(random.seed, random.random) + after(np.random.seed, np.random.rand),
        )
    """)


def documented_key(scope, request, number, rank=""):
    return f"{sha(scope, rank, request)[:32]}:{number}"


def sha(*parts):
    return hashlib.sha256("\0".join(["detsdk-1", *parts]).encode()).hexdigest()


def test_the_streams_follow_the_documented_scheme():
    found = program("""
        import threading
        def make():
            return [[np.random.SeedSequence().entropy, random.Random().random()] for _ in range(2)]
        in_thread = []
        thread = threading.Thread(target=lambda: in_thread.extend(make()))
        thread.start()
        thread.join()
        show(main=make(), thread=in_thread)
    """)
    scopes = {"main": "1", "thread": documented_key("1", "thread __main__ <module>", 0)}
    for name, scope in scopes.items():
        for number, (entropy, drawn) in enumerate(found[name]):
            key = documented_key(scope, "numpy __main__ make", number)
            low = bytes.fromhex(sha(key, "numpy")[8:32])
            assert entropy == int.from_bytes(zlib.crc32(low).to_bytes(4, "big") + low, "big")
            key = documented_key(scope, "random __main__ make", number)
            assert drawn == random.Random(int(sha(key, "python")[:32], 16)).random()


@given(st.text(), st.integers(0, 2**40), st.integers(1, 2**32 - 1))
def test_the_short_seeds_of_a_series_never_collide(name, number, step):
    series = Key.of(name).series
    first, second = Key(series, number).seed32("torch"), Key(series, number + step).seed32("torch")
    assert first != second
    bits = (int(sha(series, "torch")[:8], 16) + number) % 2**32
    for _ in range(3):
        bits = (bits ^ bits >> 16) * 0x9E3779B1 % 2**32
    assert first == bits ^ bits >> 16


@fresh
def test_many_generators_look_independent():
    detsdk.lock(1)
    firsts = np.array([np.random.default_rng().random() for _ in range(4000)])
    assert abs(firsts.mean() - 0.5) < 0.02
    assert abs(np.corrcoef(firsts[1:], firsts[:-1])[0, 1]) < 0.06
    assert np.histogram(firsts, 10, (0, 1))[0].min() > 330


def test_work_elsewhere_shifts_no_stream():
    source = """
        import copy, pickle
        def elsewhere():
            pickle.loads(pickle.dumps(copy.deepcopy(np.random.RandomState(42))))
            np.random.default_rng(), random.Random()
        if sys.argv[1:]:
            elsewhere()
            np.random.RandomState(0), pickle.loads(pickle.dumps(random.Random(0)))
        show(drawn=draw(), here=[np.random.default_rng().random(), random.Random().random()])
    """
    assert program(source, 1, "more") == program(source, 1)


def test_a_modules_generator_does_not_depend_on_who_imports_it():
    script("import numpy\nnumber = numpy.random.default_rng().random()", "noise.py")
    source = """
        import threading
        thread = threading.Thread(target=__import__, args=("noise",))
        if sys.argv[1:]:
            thread.start()
            thread.join()
        import noise
        show(number=noise.number)
    """
    assert program(source, 1, "in a thread") == program(source, 1) != program(source, 2)


@fresh
def test_aliases_from_before_the_lock_are_reached_and_locking_again_rewinds():
    from random import Random, seed

    from numpy.random import default_rng

    def drawn():
        return [seed() or random.random(), Random().random(), default_rng().random()]

    detsdk.lock(1)
    first = drawn()
    detsdk.lock()
    assert are_distinct([first, drawn()])
    detsdk.lock(1)
    assert drawn() == first


def test_secrets_and_temporary_names_stay_unpredictable():
    source = """
        import secrets, tempfile, uuid
        with tempfile.TemporaryDirectory() as folder:
            show(
                folder=folder, token=secrets.token_hex(), urandom=os.urandom(16).hex(),
                system=random.SystemRandom().random(), uuid=str(uuid.uuid4()),
            )
    """
    first, second = program(source), program(source)
    assert [name for name in first if first[name] == second[name]] == []


def test_an_exempt_package_keeps_real_entropy():
    script("import random\ndef new_id(): return random.Random().random()", "tracing/ids.py")
    script("import random\ndef new_id(): return random.Random().random()", "tracingtwo.py")
    source = (
        "import tracing.ids, tracingtwo; show(ids=tracing.ids.new_id(), other=tracingtwo.new_id())"
    )
    first, second = (program(source, exempt=["tracing"]) for _ in range(2))
    assert (first["ids"] == second["ids"], first["other"] == second["other"]) == (False, True)
    with refuses("must be a list of modules' names, but holds 'a/b'"):
        detsdk.lock(exempt=["a/b"])


@pytest.mark.slow
@pytest.mark.parametrize("skip", ["seeds", "numpy", "numpy.generators"])
@fresh
def test_a_later_lock_can_skip_them_and_a_block_gives_them_back(skip):
    def is_derived():
        detsdk.restore(start)
        first = np.random.default_rng().random()
        detsdk.restore(start)
        return np.random.default_rng().random() == first

    detsdk.lock(1)
    start = detsdk.snapshot()
    draws = []
    for _ in range(2):
        with detsdk.lock(1, skip=[skip]):
            draws.append(np.random.default_rng().random())
    assert are_distinct(draws)
    assert is_derived()


def patched():
    import _random
    import asyncio
    import multiprocessing.pool
    import multiprocessing.spawn
    import os
    import subprocess
    import threading
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    owners = (
        *(os, _random.Random, threading.Thread, subprocess.Popen, multiprocessing.pool.Pool),
        *(multiprocessing.spawn, ThreadPoolExecutor, ProcessPoolExecutor, asyncio.BaseEventLoop),
        *(np.random.bit_generator, np.random.MT19937),
    )
    return {(owner, name): value for owner in owners for name, value in vars(owner).items()}


def signature(function):
    try:
        return inspect.signature(function)
    except ValueError:
        return None


@fresh
def test_patches_keep_their_signatures_and_a_block_removes_them():
    import os

    before = patched()
    with detsdk.lock(1):
        detsdk.lock(2)
        changed = {place: new for place, new in patched().items() if new is not before.get(place)}
        assert len(changed) > 20
        for (owner, name), function in changed.items():
            original = before.get((owner, name)) or getattr(owner.__base__, name)
            assert owner is np.random.MT19937 or signature(function) == signature(original), name
        for function in os.listdir, os.scandir, os.system:
            assert pickle.loads(pickle.dumps(function)) is function
    assert patched() == before


@fresh
def test_bad_seeds_raise_as_before():
    detsdk.lock(1)
    with pytest.raises(TypeError):
        random.Random([1])
    with pytest.raises(ValueError, match="Seed must be between"):
        np.random.seed(-1)


@fresh
def test_a_numpy_that_takes_its_entropy_elsewhere_is_unsupported():
    del np.random.bit_generator.randbits
    with warns("^unsupported: numpy.(seed|generators) could not be set"):
        detsdk.lock(1)
    assert control("numpy.generators").state == "unsupported"


@fresh
def test_verify_replays_unseeded_generators_and_leaves_their_count():
    def noise():
        return np.random.default_rng().random(3)

    detsdk.lock(1)
    expected = noise()
    detsdk.lock(1)
    assert (
        "agree when they start from the same random state" in detsdk.verify(noise).checks[0].reason
    )
    assert detsdk.verify(noise, reseed=True)
    assert (noise() == expected).all()


CONGRUENTIAL = """
    class Congruential:
        state = int.from_bytes(os.urandom(4), "big")
        def seed(self, seed): self.state = seed
        def getstate(self): return self.state
        def setstate(self, state): self.state = state
        def next(self, *_):
            self.state = (self.state * 6364136223846793005 + 1) % 2**64
            return self.state
"""


@pytest.mark.slow
def test_registered_generators_are_seeded_in_tasks_too():
    repeats_only_under_the_lock(f"""{CONGRUENTIAL}
    import multiprocessing
    first, second = detsdk.register(Congruential()), detsdk.register(Congruential())
    def task(_):
        return first.next()
    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            show(all=[first.next(), second.next(), pool.map(task, range(6), 1)])
    """)


@fresh
def test_a_generator_from_before_the_lock_can_be_registered():
    generators = [np.random.default_rng(), np.random.RandomState(), random.Random()]
    for generator in generators * 2:
        assert detsdk.register(generator) is generator
    before = [pickle.dumps(each) for each in generators]

    def drawn(seed):
        with detsdk.lock(seed):
            return [each.random() for each in generators]

    assert drawn(1) == drawn(1)
    assert are_distinct([drawn(1), drawn(2)])
    assert [each.random() for each in generators] == [pickle.loads(old).random() for old in before]


@fresh
def test_a_registered_generator_keeps_its_own_seed():
    detsdk.lock(1)
    ours = [
        detsdk.register(copy.deepcopy(kind(5))) for kind in (np.random.default_rng, random.Random)
    ]
    for seed in 1, 2:
        detsdk.lock(seed)
        assert [each.random() for each in ours] == [
            np.random.default_rng(5).random(),
            random.Random(5).random(),
        ]


@fresh
def test_register_refuses_what_it_cannot_seed():
    class Stubborn:
        def seed(self):
            pass

    detsdk.lock(1)
    for value, text in (
        (7, "not int"),
        (random.Random, "not the class Random"),
        (random.SystemRandom(), "SystemRandom"),
        (Stubborn(), "Stubborn refused its seed: TypeError"),
    ):
        with refuses(text):
            detsdk.register(value)
    with refuses("must be a string"):
        detsdk.register(random.Random(), name=3)
    assert control("python.registered").value == "0 registered"


def install_plugin(target):
    script(f"import os\nif True:{CONGRUENTIAL}shared = Congruential()", "dice.py")
    script(f"[detsdk.libraries]\ndice = {target}\n", "dice-1.0.dist-info/entry_points.txt")


@pytest.mark.slow
def test_a_library_brings_its_own_support_through_the_entry_point():
    install_plugin("dice:shared")
    repeats_only_under_the_lock("""
        import subprocess
        assert "dice" not in sys.modules
        import dice
        state = detsdk.snapshot()
        first = dice.shared.next()
        detsdk.restore(state)
        assert dice.shared.next() == first
        child = [sys.executable, "-c", "import dice; print(dice.shared.next())"]
        env = {**os.environ, "PYTHONPATH": os.getcwd()}
        show(all=[first, *(int(subprocess.check_output(child, env=env)) for _ in range(2))])
    """)


def test_a_broken_entry_point_is_reported_and_can_be_skipped():
    install_plugin("dice:absent")
    source = """
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            import dice
        show(said=[str(each.message) for each in caught])
    """
    [said] = program(source)["said"]
    assert said.startswith("unsupported: dice.seed could not be set: AttributeError")
    assert program(source, skip=["dice"])["said"] == []


names = st.from_regex(r"[a-z]{1,5}(\.[a-z]{1,5})?", fullmatch=True)


@pytest.mark.slow
@given(
    st.dictionaries(names, names), st.dictionaries(names, names), st.sampled_from(["\n", "\r\n"])
)
def test_entry_points_are_read_as_importlib_reads_them(ours, others, newline):
    from importlib.metadata import PathDistribution

    lines = []
    for group, entries in ("console_scripts", others), (PLUGIN_GROUP, ours), ("detsdk", others):
        lines += ["", f"[{group}]", "# a = b", *(f"{k} = {v}:x" for k, v in entries.items())]
    Path("entry_points.txt").write_bytes(newline.join(lines).encode())
    theirs = [each for each in PathDistribution(Path()).entry_points if each.group == PLUGIN_GROUP]
    assert list(parse_entry_points(newline.join(lines))) == [
        (each.name, each.value) for each in theirs
    ]


@needs("torch")
def test_torch_seeds_without_an_argument(assert_repeats):
    assert_repeats("""
        import pickle, torch
        from torch import seed

        def own():
            generator = torch.Generator()
            assert generator.seed() == generator.initial_seed()
            assert type(pickle.loads(pickle.dumps(generator))) is torch._C.Generator
            return torch.rand(1, generator=generator, dtype=torch.float64).item()

        def shared(reseed):
            assert reseed() == torch.initial_seed()
            return torch.rand(1, dtype=torch.float64).item()

        show(own=[own(), own()], shared=list(map(shared, [seed, torch.default_generator.seed] * 2)))
    """)


@needs("torch")
@fresh
def test_a_block_gives_torchs_generator_class_back():
    import torch

    before = dict(vars(torch.Generator))
    with detsdk.lock(1):
        assert dict(vars(torch.Generator)) != before
        with pytest.raises(RuntimeError, match="manual_seed expected a long"):
            torch.Generator().manual_seed("1")
    assert dict(vars(torch.Generator)) == before


@needs("numba", "polars", "cv2")
def test_native_generators_in_every_thread_and_task(assert_repeats):
    assert_repeats(
        """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        import cv2, numba, polars as pl

        @numba.njit(nogil=True)
        def jitted():
            return [np.random.random(), random.random()]

        @numba.njit(parallel=True)
        def in_parallel():
            out = np.empty(8)
            for index in numba.prange(8):
                out[index] = np.random.random()
            return out

        def opencv():
            return cv2.randu(np.zeros((1, 1)), 0, 1).ravel().tolist()

        def everywhere(function):
            results = [function(), None, None]
            def task(_):
                fresh()
                return function()
            threads = [
                threading.Thread(target=lambda n: results.__setitem__(n, task(n)), args=(n,))
                for n in (1, 2)
            ]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            with ThreadPoolExecutor(3) as pool:
                return [*results, *pool.map(task, range(24))]

        show(
            numba=[everywhere(jitted), in_parallel().tolist(), in_parallel().tolist()],
            opencv=everywhere(opencv),
            polars=[str(pl.Series(range(30)).shuffle().to_list()) for _ in range(2)],
        )
        """,
        threads=2,
        env={"NUMBA_NUM_THREADS": "2"},
    )


@needs("numba")
@fresh
def test_numbas_thread_count_is_read_back_once_its_pool_runs():
    os.environ["NUMBA_NUM_THREADS"] = "3"
    detsdk.lock(1, threads=2)
    import numba

    assert control("numba.threads").state == "pending"
    assert (numba.get_num_threads(), control("numba.threads").value) == (2, "2")
    numba.set_num_threads(1)
    assert control("numba.threads").state == "drifted"
    numba.set_num_threads(2)


@needs("numba")
@fresh
def test_numba_locked_late_resumes_and_follows_its_own_seed():
    import numba

    @numba.njit(parallel=True)
    def in_parallel():
        out = np.empty(8)
        for index in numba.prange(8):
            out[index] = random.random()
        return out

    @numba.njit
    def seeded(seed):
        random.seed(seed)
        return random.random()

    in_parallel()
    detsdk.lock(1)
    state, first = detsdk.snapshot(), in_parallel().tolist()
    detsdk.restore(state)
    assert in_parallel().tolist() == first
    detsdk.lock(1)
    assert in_parallel().tolist() == first
    assert seeded(5) == seeded(5)
    assert detsdk.status()


@needs("polars")
def test_a_fork_can_use_polars_after_the_lock_has_seeded_it():
    found = program("""
        import multiprocessing, polars as pl
        def shuffled(_):
            return str(pl.Series(range(30)).shuffle().to_list())
        with multiprocessing.get_context("fork").Pool(2) as pool:
            show(orders=pool.map_async(shuffled, range(4)).get(60))
    """)
    assert are_distinct(found["orders"])
