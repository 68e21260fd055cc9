"""Where options come from, and what bad ones get."""

import os
import random
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import call, cli, python, refuses, script

import detsdk
from detsdk._lock.options import checked, from_project, from_variables
from detsdk._random.keys import derive_seed
from detsdk._system import cpus


@pytest.fixture
def _nothing_changes():
    def state():
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST", "DETSDK"))}
        return random.getstate(), variables, list(sys.meta_path), detsdk.status().locked

    before = state()
    yield
    assert state() == before


@pytest.mark.usefixtures("_nothing_changes")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed passed to lock() must be an integer from 0 to 4294967295, not -1"),
        ({"seed": 2**32}, "not 4294967296"),
        ({"seed": 1.0}, "not 1.0"),
        ({"seed": True}, "not True"),
        ({"seed": "7"}, "not '7'"),
        ({"threads": 0}, "threads passed to lock() must be an integer from 1"),
        ({"ops": "ignore"}, "'raise' or 'warn', not 'ignore'"),
        ({"strict": "no"}, "true or false, not 'no'"),
        ({"portable": "yes"}, "must be true or false"),
        ({"treads": 2}, "no option 'treads'. Did you mean 'threads'?"),
        ({"skip": ["seed"]}, "names 'seed', which is no group, library or control. Did you mean"),
        ({"skip": ["torch.sed"]}, "Did you mean 'torch.seed'?"),
        ({"skip": [3]}, "holds 3"),
        ({"skip": 3}, "a list of names, not 3"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_changes(options, message):
    with refuses(re.escape(message)):
        detsdk.lock(**options)


@pytest.mark.usefixtures("_nothing_changes")
def test_numpy_floats_and_bools_are_no_seeds():
    import numpy as np

    for seed in np.float32(1), np.bool_(True), np.array([1, 2]):
        with refuses("must be an integer"):
            detsdk.lock(seed)


@pytest.mark.usefixtures("_nothing_changes")
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("DETSDK_SEED", "abc", "DETSDK_SEED must be an integer from 0 to 4294967295, not 'abc'"),
        ("DETSDK_SEED", "", "not ''"),
        ("DETSDK_SEED", "1.5", "not '1.5'"),
        ("DETSDK_THREADS", "0", "DETSDK_THREADS must be an integer from 1"),
        ("DETSDK_STRICT", "maybe", "DETSDK_STRICT must be true or false"),
        ("DETSDK_SEEDS", "1", "Did you mean DETSDK_SEED?"),
    ],
)
def test_a_bad_variable_is_refused_even_when_overridden(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with refuses(re.escape(message)):
        detsdk.lock(1)


@pytest.mark.usefixtures("_nothing_changes")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[tool.detsdk\nseed = 1", "pyproject.toml is not valid TOML"),
        (b"[tool.detsdk]\nseed = '1'", r"seed in \[tool.detsdk\] of .*pyproject.toml .* not '1'"),
        (b"[tool.detsdk]\nseed = true", "not True"),
        (b"[tool.detsdk]\nsed = 1", "unknown option 'sed'. Did you mean 'seed'"),
        (b"[tool]\ndetsdk = 3", "must be a table, not 3"),
        (b"[tool.detsdk] # caf\xe9", "Cannot read .*pyproject.toml"),
    ],
)
def test_a_broken_table_is_refused(content, message):
    Path("pyproject.toml").write_bytes(content)
    with refuses(message):
        detsdk.lock(1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_nearest_table_is_read_as_editors_save_it(tmp_path, monkeypatch, encoding):
    text = "[tool.detsdk]\r\nseed = 5  # café\r\nfill-memory = false\r\nskip = ['cv2']\r\n"
    Path("pyproject.toml").write_bytes(text.encode(encoding))
    script("[not ours, and broken", "member/pyproject.toml")
    monkeypatch.chdir(tmp_path / "member")
    assert from_project() == {"seed": 5, "fill_memory": False, "skip": {"opencv"}}


def settings_of_lock(**arguments):
    report = detsdk.lock(**arguments)
    return [report.seed, report.threads]


@pytest.mark.slow
def test_an_argument_beats_a_variable_which_beats_the_table():
    assert call(settings_of_lock) == [0, cpus.usable_cores()]
    script("[tool.detsdk]\nseed = 5\nthreads = 5", "pyproject.toml")
    assert call(settings_of_lock) == [5, 5]
    variables = {"DETSDK_SEED": "6", "DETSDK_THREADS": "6"}
    assert call(settings_of_lock, variables) == [6, 6]
    assert call(settings_of_lock, variables, seed=6, threads=7) == [6, 7]


def test_an_argument_that_overrides_a_sweeps_seed_warns():
    script("import detsdk\nprint(detsdk.lock(42).seed)")
    for result in (
        python("script.py", env={"DETSDK_SEED": "7"}),
        cli("run", "--seed", 7, "script.py"),
    ):
        assert result.stdout == "42\n"
        assert result.stderr.count("lock(42) overrides --seed or DETSDK_SEED (7)") == 1
    assert cli("run", "script.py").stderr == ""


def test_auto_ends_with_one_line_and_status_2_unless_the_error_is_caught():
    bad = {"DETSDK_SEED": "x"}
    result = python(script("import detsdk.auto\nprint('ran')"), env=bad, status=2)
    assert result.stdout == ""
    assert re.fullmatch(r"detsdk: error: .*DETSDK_SEED.*'x'\. \[bad-option\]\n", result.stderr)
    catching = "try:\n import detsdk.auto\nexcept Exception:\n 1 / 0"
    assert "ZeroDivisionError" in python(script(catching), env=bad, status=1).stderr


@given(st.integers(-(2**33), 2**33))
def test_a_seed_is_accepted_exactly_in_its_range(number):
    for value, is_text in (number, False), (f" {number} ", True):
        if 0 <= number < 2**32:
            assert checked("seed", value, "it", is_text=is_text) == number
        else:
            with refuses(str(number)):
                checked("seed", value, "it", is_text=is_text)


@given(st.sampled_from(["SEED", "THREADS", "OPS", "TF32", "SKIP", "STRICT"]), st.text())
def test_any_text_gives_a_value_or_an_error_that_names_the_variable(option, text):
    try:
        outcome = f"DETSDK_{next(iter(from_variables({f'DETSDK_{option}': text}))).upper()}"
    except detsdk.DetsdkError as error:
        outcome = str(error)
    assert f"DETSDK_{option}" in outcome


def test_derived_seeds_never_change():
    import hashlib

    digest = hashlib.sha256(b"detsdk-1\x0042\x00tensorflow.graph-seeds\x000").hexdigest()
    documented = 1 + int(digest[:16], 16) % (2**31 - 2)
    assert derive_seed(42, "tensorflow.graph-seeds", 0, below=2**31 - 1) == documented


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000"}, None),
        ("3:cpu:/job", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_cgroup_quota(tmp_path, membership, files, expected):
    script(f"9:memory:/x\n{membership}\n", "proc/self/cgroup")
    for name, text in files.items():
        script(text, f"sys/fs/cgroup/{name}")
    assert cpus.quota(tmp_path) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's topology and affinity")
def test_sibling_cpus_count_once_and_affinity_counts(tmp_path):
    for cpu, siblings in enumerate(["0,2", "1,3", "0,2", "1,3"]):
        script(siblings, f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    assert [cpus.physical_cores(each, tmp_path) for each in (range(4), [0, 2])] == [2, 1]
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert python("-c", f"{pin}; import detsdk; print(detsdk.lock().threads)").stdout == "1\n"


@pytest.mark.parametrize("group", ["children", "seeds"])
def test_worker_invariance_cannot_go_without_what_it_needs(group):
    with refuses(f"cannot go with skipping {group}"):
        detsdk.lock(0, worker_invariant=True, skip=[group])
