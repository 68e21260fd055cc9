"""lock() and status() with Python and NumPy."""

import dataclasses
import json
import os
import pickle
import random
import sys
import threading
import time

import pytest
from support import call, control, fresh, needs, python, refuses, script, warns

import detsdk

pytestmark = pytest.mark.by_version


def draws(seed):
    if seed is not None:
        detsdk.lock(seed)
    import numpy as np

    return [random.random(), np.random.rand()]


@pytest.mark.slow
def test_streams_vary_without_the_lock_and_repeat_with_it():
    def share_nothing(a, b):
        return set(a).isdisjoint(b)

    assert share_nothing(call(draws, seed=None), call(draws, seed=None))
    assert call(draws, seed=1) == call(draws, seed=1)
    assert share_nothing(call(draws, seed=1), call(draws, seed=2))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 42, 2**32 - 1])
@pytest.mark.parametrize("numpy_first", [False, True])
@fresh
def test_streams_equal_those_of_the_usual_seed_calls(seed, numpy_first):
    if numpy_first:
        import numpy as np
    assert detsdk.lock(seed)
    import numpy as np

    assert random.random() == random.Random(seed).random()
    assert np.random.rand() == np.random.RandomState(seed).rand()


@needs("numpy")  # so that it runs beside every framework too
@fresh
def test_lock_imports_no_library_and_prints_nothing():
    report = detsdk.lock(1)
    heavy = "numpy torch tensorflow keras mxnet jax onnxruntime cv2 typer rich threadpoolctl"
    assert str(report)
    assert not set(heavy.split()) & set(sys.modules)
    assert control("numpy.seed").state == "pending"
    quiet = python("-c", "import detsdk; detsdk.lock(1); import numpy")
    assert quiet.stdout + quiet.stderr == ""


@fresh
def test_a_later_import_does_not_rewind_or_shift_a_stream():
    detsdk.lock(5)
    expected = random.Random(5)
    assert random.random() == expected.random()
    import numpy  # noqa: F401

    assert random.random() == expected.random()
    assert control("numpy.seed").state == "applied"


@fresh
def test_the_hook_leaves_no_trace_and_ignores_a_mere_search():
    import importlib.machinery
    import importlib.util

    detsdk.lock(5)
    assert importlib.util.find_spec("numpy").loader.get_filename("numpy").endswith("__init__.py")
    assert control("numpy.seed").state == "pending"
    import numpy as np

    assert type(np.__loader__) is type(np.__spec__.loader) is importlib.machinery.SourceFileLoader


@fresh
def test_an_import_that_slips_past_the_hook_is_not_called_applied():
    detsdk.lock(5)
    sys.meta_path.append(sys.meta_path.pop(0))
    import numpy  # noqa: F401

    assert control("numpy.seed").state == "too-late"
    assert not detsdk.status()
    assert detsdk.lock(5)


@fresh
def test_a_second_lock_rewinds_with_a_seed_and_keeps_the_streams_without():
    expected = random.Random(3)
    first, second = expected.random(), expected.random()
    detsdk.lock(3)
    assert random.random() == first
    assert detsdk.lock().seed == 3
    assert random.random() == second
    import numpy as np

    assert np.random.rand() == np.random.RandomState(3).rand()
    detsdk.lock(3)
    assert random.random() == first


@fresh
def test_locking_in_a_loop_does_not_pile_up():
    import gc

    for seed in range(50):
        detsdk.lock(seed)
    gc.collect()
    assert sum(type(each).__name__ == "LockFrame" for each in gc.get_objects()) == 2
    assert sum(type(finder).__name__ == "ImportHook" for finder in sys.meta_path) == 1


@fresh
def test_lock_from_threads():
    import numpy as np

    reports = []
    threads = [threading.Thread(target=lambda: reports.append(detsdk.lock(9))) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [report.ok for report in reports] == [True] * 8
    assert np.random.rand() == np.random.RandomState(9).rand()


@fresh
def test_a_with_block_restores_streams_variables_pools_and_hooks():
    import numpy as np
    import threadpoolctl

    def snapshot():
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        numpy_state = np.random.get_state()[1].tolist(), np.random.get_state()[2:]
        return random.getstate(), numpy_state, dict(os.environ), list(sys.meta_path), pools

    before = snapshot()
    with pytest.raises(KeyError), detsdk.lock(1, threads=3):  # noqa: PT012
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {3}
        raise KeyError
    assert snapshot() == before
    assert not detsdk.status()
    assert "Not locked" in str(detsdk.status())


@fresh
def test_leaving_a_nested_block_returns_to_the_outer_lock():
    detsdk.lock(1, threads=2)
    with detsdk.lock(2, threads=1):
        import numpy as np

        detsdk.lock(3)
        detsdk.lock(4)
    assert (detsdk.status().seed, detsdk.status().threads) == (1, 2)
    assert random.random() == random.Random(1).random()
    assert np.random.rand() == np.random.RandomState(1).rand()
    assert detsdk.status()


@fresh
def test_a_block_without_a_seed_leaves_the_streams_to_the_outer_lock():
    expected = random.Random(1)
    detsdk.lock(1)
    with detsdk.lock(threads=1):
        import numpy as np

        assert random.random() == expected.random()
    assert random.random() == expected.random()
    assert np.random.rand() == np.random.RandomState(1).rand()


@fresh
def test_only_a_new_lock_can_be_entered():
    detsdk.lock(1)
    with refuses("only a new lock"), detsdk.status():
        pass


@fresh
def test_skipped_seeds_stay_skipped_until_a_seed_is_given():
    before = random.getstate()
    assert detsdk.lock(1, skip=["seeds"]).seed is None
    assert detsdk.lock().seed is None
    assert random.getstate() == before
    assert control("python.seed").state == "skipped"
    detsdk.lock(1)
    assert random.random() == random.Random(1).random()


@pytest.mark.parametrize("name", ["numpy", "numpy.seed"])
@fresh
def test_skip_takes_a_library_or_a_control(name):
    detsdk.lock(1, skip=[name])
    import numpy as np

    assert np.random.rand() != np.random.RandomState(1).rand()
    assert random.random() == random.Random(1).random()


@fresh
def test_a_replaced_bit_generator_is_seeded_and_read_back():
    import numpy as np

    if hasattr(np.random, "set_bit_generator"):
        np.random.set_bit_generator(np.random.PCG64())
    assert detsdk.lock(np.uint32(7)).seed == 7
    first = np.random.rand()
    assert detsdk.lock(np.int64(7))
    assert np.random.rand() == first


@fresh
def test_a_valid_variable_is_kept_and_sets_the_count():
    os.environ.update(MKL_CBWR="AVX2,STRICT", OMP_NUM_THREADS="3")
    assert detsdk.lock().threads == 3
    assert (os.environ["MKL_CBWR"], os.environ["OPENBLAS_NUM_THREADS"]) == ("AVX2,STRICT", "3")
    import numpy  # noqa: F401

    assert control("native.threads").value == "openblas 3"


@fresh
def test_a_conflicting_variable_is_replaced_and_reported():
    os.environ.update(MKL_CBWR="OFF", OMP_DYNAMIC="true")
    with warns("^setting-conflict: .*(OMP_DYNAMIC was 'true'|MKL_CBWR was 'OFF')") as caught:
        report = detsdk.lock()
    assert [each.filename for each in caught] == [__file__] * 2
    assert report.ok
    assert os.environ["MKL_CBWR"] == "AUTO"
    assert "'OFF'" in control("native.mkl-variable").detail


@fresh
def test_the_locks_own_variables_are_no_conflict():
    detsdk.lock(threads=1)
    assert detsdk.lock(threads=2)
    assert os.environ["OMP_NUM_THREADS"] == "2"


@fresh
def test_drift_shows_in_status():
    import numpy  # noqa: F401
    import threadpoolctl

    detsdk.lock(1, threads=2)
    with threadpoolctl.threadpool_limits(1):
        assert control("native.threads").state == "drifted"
        assert not detsdk.status()
    assert detsdk.status()
    random.seed(99)  # an explicit seed is the program's right
    assert detsdk.status()


DRIFTING = """
    import os, detsdk
    detsdk.lock(1, strict={strict})
    unflushed = open("out.txt", "w")
    unflushed.write("kept")
    del os.environ["MKL_CBWR"]
    detsdk.status()
"""


def test_drift_is_reported_once_at_exit():
    result = python(script(DRIFTING.format(strict=False)))
    assert result.stderr.count("native.mkl-variable has drifted") == 1
    assert "script.py:2" in result.stderr


def test_drift_fails_a_strict_process_without_losing_its_files(tmp_path):
    result = python(script(DRIFTING.format(strict=True)), status=1)
    assert "native.mkl-variable has drifted" in result.stderr
    assert (tmp_path / "out.txt").read_text() == "kept"


@fresh
def test_drift_raises_at_the_end_of_a_strict_block():
    with refuses("mkl-variable has drifted"), detsdk.lock(strict=True):
        os.environ["MKL_CBWR"] = "OFF"
    assert "MKL_CBWR" not in os.environ


@fresh
def test_the_report_is_frozen_plain_and_printable():
    report = detsdk.lock(7, threads=2)
    data = json.loads(json.dumps(report.to_dict()))
    assert [data[key] for key in ("format", "ok", "seed", "threads")] == [1, True, 7, 2]
    assert {"name": "python.seed", "state": "applied"}.items() <= data["controls"][0].items()
    assert str(report).startswith("Locked with seed 7 and 2 threads")
    assert "<table>" in report._repr_html_()
    assert pickle.loads(pickle.dumps(report)) == report
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.seed = 8


def test_spawned_children_without_a_key_do_not_replay_each_other():
    source = """
        import detsdk
        detsdk.lock(1, skip=["children"])
        import multiprocessing, random

        def draw():
            print(random.random(), flush=True)

        if __name__ == "__main__":
            draw()
            for _ in range(2):
                child = multiprocessing.get_context("spawn").Process(target=draw)
                child.start()
                child.join()
    """
    assert len(set(python(script(source)).stdout.split())) == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forks_without_a_key_that_import_a_library_do_not_share_its_stream():
    source = """
        import detsdk, os
        detsdk.lock(1, skip=["children"])
        for _ in range(2):
            if not os.fork():
                import numpy as np
                states = {each.name: each.state for each in detsdk.status().controls}
                print(np.random.rand(), states["numpy.seed"], flush=True)
                os._exit(0)
            os.wait()
        import numpy as np
        print(np.random.rand() == np.random.RandomState(1).rand())
    """
    first, state, second, _, is_seeded = python(script(source)).stdout.split()
    assert first != second
    assert (state, is_seeded) == ("skipped", "True")


@fresh
def test_an_import_does_not_rewind_another_threads_draws():
    class DrawsMeanwhile:
        def find_spec(self, name, path=None, target=None):
            if name == "numpy.version" and not inside.is_set():
                inside.set()
                drawn.wait()

    inside, drawn = threading.Event(), threading.Event()
    sys.meta_path.insert(0, DrawsMeanwhile())
    detsdk.lock(1)
    thread = threading.Thread(target=__import__, args=("numpy",))
    thread.start()
    inside.wait()
    draws = [random.random()]
    drawn.set()
    thread.join()
    expected = random.Random(1)
    assert [*draws, random.random()] == [expected.random(), expected.random()]


@fresh
def test_a_waiting_thread_does_not_keep_an_imports_draws_from_being_undone():
    class DrawsOnImport:
        def find_spec(self, name, path=None, target=None):
            random.random() if name == "numpy.version" else None

    def wait():
        done.wait()

    done = threading.Event()
    threading.Thread(target=wait, daemon=True).start()
    while not done._cond._waiters:
        time.sleep(0.01)
    sys.meta_path.insert(0, DrawsOnImport())
    detsdk.lock(1)
    import numpy  # noqa: F401

    assert random.random() == random.Random(1).random()


@fresh
def test_random_seed_keeps_its_identity():
    plain = random.seed  # numba finds its own version by this
    with detsdk.lock(1):
        assert random.seed is plain


@fresh
def test_skipping_seeds_says_that_an_earlier_lock_has_set_them():
    assert not detsdk.lock(skip=["seeds"]).notices
    detsdk.lock(7)
    detsdk.lock(skip=["seeds"])
    assert "seeded with 7 stay seeded" in detsdk.lock(skip=["seeds"]).notices[0]


@fresh
def test_a_count_that_the_program_gave_its_blas_is_kept():
    import numpy  # noqa: F401
    import threadpoolctl

    unusual = 1 if os.cpu_count() > 3 else 5
    threadpoolctl.threadpool_limits(unusual)
    assert detsdk.lock().threads == unusual


@needs("sklearn")
@fresh
def test_new_threads_get_the_count_of_an_openmp_that_was_loaded_first():
    from concurrent.futures import ThreadPoolExecutor

    import sklearn.cluster  # noqa: F401
    import threadpoolctl

    def counts():
        with ThreadPoolExecutor(1) as executor:
            pools = executor.submit(threadpoolctl.threadpool_info).result()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "openmp"}

    before, count = counts(), os.cpu_count() + 1
    with detsdk.lock(threads=count):
        assert counts() == {count}
    assert counts() == before != {count}


@needs("nbclient", "ipykernel")
def test_a_notebook_keeps_its_variables_and_shows_a_table():
    import nbclient
    import nbformat

    cells = [
        "import detsdk\ndetsdk.lock(4)",
        "import random\nkept = random.random()",
        "detsdk.lock(4)\nprint(kept == random.random() == random.Random(4).random())",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=120).execute()
    assert "<table>" in notebook.cells[0].outputs[0].data["text/html"]
    assert notebook.cells[2].outputs[0].text == "True\n"
