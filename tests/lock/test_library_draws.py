"""Libraries' ids and delays neither repeat nor use up the streams, and their samples repeat."""

import json
import random
import sys

import pytest
from support import cli, needs, program, python, script

SITE = {"PYTHONPATH": "site-packages"}
IDS = """
    import random, string, time
    import random as other_name
    from random import getrandbits
    own = random.Random()
    AT_IMPORT = random.getrandbits(64)
    WORDS = [f"word{n}" for n in range(10**5)]

    def a(): return f"{getrandbits(64):x}"
    def b(): return "".join(other_name.choice(string.ascii_lowercase) for _ in range(12))
    def c(): return own.getrandbits(64)
    def d(): return random.Random().randint(0, 10**12)
    def e():
        import random
        return random.random()
    def _pick(words): return own.choice(words)
    def run_name(): return _pick(WORDS) + _pick(WORDS)
    def free_ports(): return random.sample(range(1024, 65536), 3)
    def retry_delay(draw=random.uniform): return draw(0, 1)
    def poll():
        for _ in range(2):
            time.sleep(waited := random.expovariate(1e6))
        return waited
    def sample_rows(rows): return own.sample(rows, 5)
    def all_of_them():
        return [AT_IMPORT, a(), b(), c(), d(), e(), run_name(), free_ports(), retry_delay(), poll()]
"""
NUMPY_IDS = """
    import numpy as np
    rng = np.random.default_rng()
    def new_id(): return int(rng.integers(2**62))
    def make_run_id(): return int(np.random.randint(2**62))
    def backoff(): return np.random.default_rng().random()
    def next_token(): return int(np.random.randint(2**62))
"""
SAMPLER = """
    import random
    own = random.Random()
    def a(rows): return random.sample(rows, 5)
    def b(rows): return [own.choice(rows) for _ in range(9)]
    def c(rows): return [row for row in rows if random.random() < 0.5]
    def d(rows):
        random.Random().shuffle(rows := list(rows))
        return rows
    def e(rows): return random.gauss(0, 1)
    def pick_name(rows): return random.choice(rows)
    def add_noise(rows): return rows[0] + random.uniform(0, 1)
    def all_of_them(rows): return [f(rows) for f in (a, b, c, d, e, pick_name, add_noise)]
"""


def install(**modules):
    for name, source in modules.items():
        script(source, f"site-packages/{name}.py")


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_an_unknown_librarys_ids_differ_and_use_up_nothing(is_imported_first):
    install(tracker=IDS)
    source = f"""
        {"import tracker" if is_imported_first else ""}
        import detsdk, json, random
        detsdk.lock(1)
        import tracker
        ids, report = tracker.all_of_them(), detsdk.status()
        print(json.dumps([ids, random.random(), report.left_random, str(report)]))
    """
    first, second = (json.loads(python(script(source), env=SITE).stdout) for _ in range(2))
    assert [n for n, pair in enumerate(zip(first[0], second[0])) if pair[0] == pair[1]] == []
    assert first[1] == random.Random(1).random()
    assert {"tracker.a", "tracker.e"} <= set(first[2])
    assert "tracker.e" in first[3]


def test_one_generator_can_serve_ids_and_samples():
    install(tracker=IDS, numeric=NUMPY_IDS)
    source = """
        import numeric, tracker
        ids = [numeric.new_id(), numeric.make_run_id(), numeric.backoff()]
        show(
            ids=[*tracker.all_of_them(), *ids],
            data=[tracker.sample_rows(range(99)), numeric.next_token(), np.random.rand()],
        )
    """
    first, second = (program(source, env=SITE) for _ in range(2))
    assert all(ours != theirs for ours, theirs in zip(first["ids"], second["ids"]))
    assert first["data"] == second["data"]


def test_an_unknown_librarys_samples_are_those_that_the_programs_own_module_would_get():
    source = """
        import sampler
        data = sampler.all_of_them(list(range(99)))
        show(data=[data, random.random()], left=detsdk.status().left_random)
    """
    install(sampler=SAMPLER)
    installed = program(source, env=SITE)
    script(SAMPLER, "sampler.py")
    assert installed == program(source) != program(source, 2)
    assert installed["left"] == []


def test_a_seed_or_an_option_decides_a_draw_whose_purpose_does_not_show():
    seeding = "import random\ndef new_id(seed):\n random.seed(seed)\n return random.getrandbits(64)"
    install(tracker=IDS, seeding=seeding)
    source = """
        import seeding, tracker
        random.seed(5)
        drawn = tracker.e()
        tracker.own.seed(5)
        show(drawn=[drawn, tracker.c(), seeding.new_id(5)])
    """
    bits = random.Random(5).getrandbits(64)
    assert program(source, env=SITE)["drawn"] == [random.Random(5).random(), bits, bits]
    source = "import tracker; show(ids=tracker.all_of_them())"
    assert program(source, env=SITE, include=["tracker"]) == program(
        source, env=SITE, include=["tracker"]
    )


def test_an_installed_program_is_not_taken_for_a_library():
    script("import random\nBITS = random.getrandbits(64)", "site-packages/job/__init__.py")
    script("import job\nprint(job.BITS)", "site-packages/job/__main__.py")
    script("import job\nprint(job.BITS)", "bin/job")
    install(locking="import detsdk, random\ndetsdk.lock(1)\nprint(random.getrandbits(64))")
    printed = [
        cli("run", "--seed", 1, "--", sys.executable, "bin/job", env=SITE),
        python("-c", "import locking", env=SITE),
        *([cli("run", "--seed", 1, "-m", "job", env=SITE)] if sys.version_info >= (3, 10) else []),
    ]
    assert {int(each.stdout) for each in printed} == {random.Random(1).getrandbits(64)}


def test_a_block_gives_libraries_their_modules_back_and_warnings_keep_their_place():
    install(tracker=IDS, old="import warnings\nwarnings.warn('old', stacklevel=2)")
    source = """
        import builtins, detsdk, random
        before = builtins.__import__
        with detsdk.lock(1):
            import old, tracker
            assert tracker.random is not random
        assert tracker.random is random and builtins.__import__ is before
        assert tracker.getrandbits is random.getrandbits
    """
    assert "script.py:4: UserWarning: old" in python(script(source), env=SITE).stderr


def test_the_standard_librarys_ids():
    source = """
        import email.generator, email.utils, uuid
        clocks = [uuid.uuid1(node=1).clock_seq for _ in range(4)]
        ids = [clocks, email.generator._make_boundary(), email.utils.make_msgid(domain="a")[-15:]]
        show(ids=ids, mine=random.random())
    """
    first, second = program(source), program(source)
    assert all(ours != theirs for ours, theirs in zip(first["ids"], second["ids"]))
    assert first["mine"] == random.Random(1).random()


@needs("mlflow", "opentelemetry", "urllib3")
def test_trackers_and_clients():
    source = """
        from mlflow.utils.name_utils import _generate_random_name
        from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
        from urllib3 import Retry
        retry = Retry(backoff_factor=1, backoff_jitter=1).increment().increment()
        ids = [_generate_random_name(), RandomIdGenerator().generate_trace_id()]
        show(ids=[*ids, retry.get_backoff_time()], mine=random.random())
    """
    first, second = (program(source, env={"MLFLOW_DISABLE_TELEMETRY": "true"}) for _ in range(2))
    assert all(ours != theirs for ours, theirs in zip(first["ids"], second["ids"]))
    assert first["mine"] == random.Random(1).random()


@needs("datasets")
def test_datasets_does_not_return_an_earlier_runs_rows():
    source = """
        import datasets, sqlite3
        if not os.path.exists("stored"):
            datasets.Dataset.from_dict({"n": list(range(9))}).save_to_disk("stored")
        db, factor = sqlite3.connect(":memory:"), int(sys.argv[1])  # it cannot be pickled
        rows = datasets.load_from_disk("stored")
        rows = rows.map(lambda row: {"n": row["n"] * factor + db.total_changes})
        show(rows=list(rows.shuffle()["n"]))
    """
    doubled, tenfold = program(source, 1, 2)["rows"], program(source, 1, 10)["rows"]
    assert tenfold == [5 * each for each in doubled] != sorted(tenfold)


@needs("numba", "torch")
def test_compilers_take_a_view_for_the_real_module():
    install(
        kernels="""
            import numba, random
            def noisy(x): return x + random.random()
            jitted = numba.njit(noisy)
        """
    )
    source = """
        import kernels, torch
        compiled = torch.compile(kernels.noisy, backend="eager", fullgraph=True)
        show(drawn=[kernels.jitted(0.0), compiled(torch.zeros(1)).item()])
    """
    assert program(source, env=SITE) == program(source, env=SITE)
