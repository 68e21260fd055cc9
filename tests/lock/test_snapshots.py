"""snapshot() and restore()."""

import contextlib
import copy
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import ROOT, fresh, needs, posix_only, program, refuses, warns

import detsdk
from detsdk._lock import snapshot_format
from detsdk._random.state_codec import decode, encode

RESUMING = """
        from concurrent.futures import ThreadPoolExecutor
        held = [np.random.default_rng(), np.random.RandomState(), random.Random()]
        held.append(detsdk.register(np.random.default_rng(5)))

        def step():
            with ThreadPoolExecutor(2) as pool:
                tasks = list(pool.map(fresh, range(2)))
            gaussians = [random.gauss(0, 1), np.random.randn(), held[1].randn()]  # come in pairs
            return [draw(), tasks, gaussians, [each.random() for each in held]]

        if sys.argv[1] == "first":
            step()
            detsdk.snapshot("state.json")
        elif sys.argv[1] == "resumed":
            detsdk.restore("state.json")
        show(step=step())
"""


@pytest.mark.slow
def test_a_new_process_goes_on_where_the_snapshot_was_taken():
    unbroken = program(RESUMING, 1, "first")
    assert program(RESUMING, 1, "resumed") == unbroken != program(RESUMING, 1, "not resumed")


def test_a_snapshot_of_the_first_format_still_resumes():
    Path("state.json").write_bytes((ROOT / "tests/stored/snapshot-1.json").read_bytes())
    expected = json.loads((ROOT / "tests/stored/snapshot-1-next.json").read_text())
    found = program(RESUMING, 1, "resumed")["step"]
    gaussians = found.pop(2)  # they go through the C library's log()
    assert gaussians == pytest.approx(expected.pop(2))
    assert found == expected


@pytest.mark.slow
def test_a_sequence_goes_on_spawning_and_lost_generators_are_reported():
    source = """
        sequence, generator = np.random.SeedSequence(), np.random.default_rng()
        def step():
            return np.random.default_rng(sequence.spawn(1)[0]).random()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if sys.argv[1] == "first":
                step()
                detsdk.snapshot("state.json")
            else:
                detsdk.restore("state.json")
        show(step=step(), said=[str(each.message)[:66] for each in caught])
    """
    assert program(source, 1, "first") == program(source, 1, "resumed")
    said = ["state-not-restored: Unseeded generators of numpy were not restored"]
    assert program(source, 2, "resumed")["said"] == said
    assert program(source, 1, "resumed", env={"RANK": "1"})["said"][-1:] == said


@pytest.mark.slow
def test_another_ranks_generator_is_missed_only_if_it_had_come_further():
    source = """
        held, unused = random.Random(), random.Random()
        held.random()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if sys.argv[1] == "first":
                detsdk.snapshot("level.json", ignore=["other ranks"])
                held.random()
                detsdk.snapshot("further.json", ignore=["other ranks"])
            else:
                detsdk.restore(sys.argv[1])
        show(warnings=len(caught))
    """
    program(source, 1, "first")
    assert program(source, 1, "level.json", env={"RANK": "1"})["warnings"] == 0
    assert program(source, 1, "further.json", env={"RANK": "1"})["warnings"] == 1


@fresh
def test_another_ranks_snapshot_is_not_ok_unless_the_ranks_are_said_to_be_in_step():
    detsdk.lock(1)
    alone, for_all = detsdk.snapshot(), detsdk.snapshot(ignore=["other ranks"])
    os.environ["RANK"] = "1"
    detsdk.lock(1)
    for saved in for_all, detsdk.snapshot():
        detsdk.restore(saved)
    assert detsdk.status().ok
    with warns("that of rank 0, and lacks the generators of rank 1"):
        detsdk.restore(alone)
    assert not detsdk.status().ok


def drawn():
    return [random.random(), np.random.rand(), np.random.default_rng().random()]


@fresh
def test_restoring_in_the_same_process_with_and_without_the_lock():
    state = detsdk.snapshot()
    first = drawn()
    detsdk.restore(state)
    assert drawn()[:2] == first[:2]
    detsdk.lock(1)
    state = detsdk.snapshot()
    assert state["unsaved"] == {}
    first = drawn()
    detsdk.lock(2)
    for same in state, json.loads(json.dumps(state)), state:
        detsdk.restore(same)
        assert drawn() == first


def resealed(state, change):
    body = copy.deepcopy(state)
    change(body)
    return snapshot_format.sealed(body)


@fresh
def test_a_cut_or_foreign_snapshot_is_refused_and_changes_nothing():
    detsdk.lock(1)
    state = detsdk.snapshot("whole.json")
    text = Path("whole.json").read_text()
    files = {"cut": text[:2000], "empty": "", "edited": text.replace("1", "2"), "list": "[]"}
    for name, content in {**files, "checkpoint": "PK\3\4\0"}.items():
        Path(name).write_text(content)
    drawn()
    before = detsdk.snapshot()
    entry = state["generators"]["python"]
    for bad, message in [
        ("cut", "cut has been cut short or edited"),
        ("empty", "has been cut short or edited"),
        ("edited", "has format 2"),
        ("list", "is not a snapshot"),
        ("checkpoint", "If it is a checkpoint, load it"),
        ("absent", "Cannot read absent: No such file"),
        (".", "Cannot read"),
        (None, "The NoneType passed to restore"),
        (random.getstate(), "is not a snapshot"),
        ({"model": 1, "rng": state}, "There is one under its key 'rng'"),
        ({**state, "generators": {"python": entry}}, "checksum does not match"),
        ({**state, "rank": object()}, "checksum does not match"),
        ({**state, "format": 2}, "Upgrade detsdk"),
        (
            resealed(state, lambda s: s["generators"].update(absent=entry)),
            "absent, which is not installed",
        ),
        (
            resealed(state, lambda s: s["generators"].update({"registered x": entry})),
            r"register\(\) it first",
        ),
        (
            resealed(state, lambda s: s["generators"]["python"].update(state=3)),
            "python refuses its saved state",
        ),
        (resealed(state, lambda s: s["lock"].pop("threads")), "malformed"),
        (
            resealed(state, lambda s: (s.update(rank="1"), s["lock"].update(split=True))),
            "each rank save",
        ),
    ]:
        with refuses(message):
            detsdk.restore(bad)
        assert detsdk.snapshot() == before
    detsdk.lock(skip=["seeds"])
    with refuses("taken under the lock"):
        detsdk.restore(state)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@fresh
def test_a_reformatted_file_still_reads(encoding):
    state = detsdk.snapshot()
    first = random.random()
    text = json.dumps(state, indent=2, sort_keys=True).replace("\n", "\r\n")
    Path("state.json").write_bytes(text.encode(encoding))
    detsdk.restore(Path("state.json"))
    assert random.random() == first


@posix_only
@fresh
def test_a_failed_write_keeps_the_last_file():
    import resource
    import signal

    state = detsdk.snapshot("state.json")
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    random.random()
    with refuses("Cannot write state.json: File too large"):
        detsdk.snapshot("state.json")
    with refuses("Cannot write absent/state.json"):
        detsdk.snapshot("absent/state.json")
    with refuses("takes a path or nothing"):
        detsdk.snapshot(random.Random())
    assert (os.listdir(), json.loads(Path("state.json").read_text())) == (["state.json"], state)


@fresh
def test_a_snapshot_names_what_it_cannot_save():
    class SeedOnly:
        def seed(self, seed):
            pass

    class Opaque(SeedOnly):
        get_state = set_state = lambda *_: object()

    detsdk.lock(1)
    earlier = detsdk.snapshot()
    detsdk.register(SeedOnly(), name="plain")
    detsdk.register(Opaque())
    sequence = np.random.SeedSequence()
    twins = [np.random.default_rng(sequence) for _ in range(2)]
    twins[0].random()
    with warns("cannot save"):
        unsaved = detsdk.snapshot()["unsaved"]
    assert unsaved.pop("registered plain") == "it has no getstate() and setstate()"
    assert "object, which is not plain data" in unsaved.pop("registered Opaque 0")
    assert list(unsaved.values()) == ["its copies cannot be told apart; register() each"]
    detsdk.restore(detsdk.snapshot())
    with warns("no state for: registered plain"):
        detsdk.restore(earlier)


states = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(2**200)
    | st.floats()
    | st.text()
    | st.binary()
    | arrays.arrays(
        arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes(min_dims=0)
    ),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=8,
)


@given(states)
def test_any_state_survives_json(state):
    assert repr(decode(json.loads(json.dumps(encode(state), allow_nan=False)))) == repr(state)


@given(st.data())
def test_no_damaged_file_is_read_as_something_else(data):
    whole = snapshot_format.sealed({"generators": {"python": [1, 20, "three"]}})
    text = json.dumps(whole).encode()
    Path("state.json").write_bytes(text)
    assert snapshot_format.read("state.json") == whole
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, len(text)))
    Path("state.json").write_bytes(text[:start] + data.draw(st.binary(max_size=2)) + text[end:])
    with contextlib.suppress(detsdk.DetsdkError):
        assert snapshot_format.read("state.json") == whole


@posix_only
@needs("torch")
def test_torch_training_resumes_bit_for_bit():
    source = """
        import torch
        from torch import nn

        class Augmented:
            def __len__(self):
                return 16
            def __getitem__(self, index):
                return torch.tensor([index / 16, *draw()]).float()

        model = nn.Sequential(nn.Linear(5, 16), nn.Dropout(), nn.Linear(16, 1))
        optimizer = torch.optim.Adam(model.parameters())
        loader = torch.utils.data.DataLoader(Augmented(), 4, shuffle=True, num_workers=2)
        mixup, noise, start = np.random.default_rng(), torch.Generator(), 0
        noise.seed()
        if sys.argv[1] != "unbroken":
            saved, start = torch.load("checkpoint.pt", weights_only=True), 2
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
            if sys.argv[1] == "resumed":
                detsdk.restore(saved["random"])
        for epoch in range(start, 4):
            for x in loader:
                optimizer.zero_grad()
                x = x * mixup.random() + torch.rand(5, generator=noise) + fresh()[0]
                model(x).square().mean().backward()
                optimizer.step()
            if epoch == 1:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save({**state, "random": detsdk.snapshot()}, "checkpoint.pt")
        show(weights=[each.tolist() for each in model.parameters()])
    """
    unbroken = program(source, 1, "unbroken")
    assert program(source, 1, "resumed") == unbroken != program(source, 1, "weights only")


@pytest.mark.slow
@needs("keras")
@pytest.mark.parametrize(
    "backend",
    [
        pytest.param("tensorflow", marks=needs("tensorflow")),
        pytest.param("torch", marks=[needs("torch"), pytest.mark.extended]),
    ],
)
def test_keras_training_resumes_bit_for_bit(backend):
    source = """
        import keras
        from keras import layers

        x = np.sin(np.arange(32 * 4)).reshape(32, 4)
        def save(epoch, logs):
            if epoch == 1:
                model.save("model.keras")
                detsdk.snapshot("random.json")

        if sys.argv[1] == "unbroken":
            stack = [
                layers.GaussianNoise(0.1),
                layers.Dense(8),
                layers.Dropout(0.5),
                layers.Dense(1),
            ]
            model, start = keras.Sequential([keras.Input((4,)), *stack]), 0
            model.compile("adam", "mse")
        else:
            model, start = keras.saving.load_model("model.keras"), 2
            if sys.argv[1] == "resumed":
                detsdk.restore("random.json")
        saving = keras.callbacks.LambdaCallback(on_epoch_end=save)
        model.fit(x, x[:, 0], 8, epochs=4, initial_epoch=start, callbacks=[saving], verbose=0)
        show(weights=[each.tolist() for each in model.get_weights()])
    """

    def run(mode):
        return program(source, 1, mode, env={"KERAS_BACKEND": backend}, skip=["audit"])

    unbroken = run("unbroken")
    assert run("resumed") == unbroken
    assert backend != "tensorflow" or run("weights only") != unbroken


@needs("tensorflow")
def test_tensorflow_resumes_also_when_it_is_imported_after_restore():
    source = """
        if sys.argv[1] == "resumed":
            detsdk.restore("state.json")
        import tensorflow as tf
        import keras
        def step():
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                in_graph = session.run(tf.random.normal(()))
            noisy = (
                tf.data.Dataset.range(4).shuffle(4).map(lambda n: float(n) + tf.random.normal(()))
            )
            kernel = keras.initializers.RandomNormal()(())
            eager = tf.random.normal(()), tf.random.get_global_generator().normal(())
            return list(map(float, [in_graph, *eager, kernel, *noisy]))
        if sys.argv[1] == "first":
            step()
            assert detsdk.snapshot("state.json")["unsaved"] == {}
        show(step=step())
    """
    assert program(source, 1, "first") == program(source, 1, "resumed")


def test_a_generator_that_cannot_be_saved_makes_both_runs_not_ok():
    source = """
        class SeedOnly:
            def seed(self, number):
                pass

        detsdk.register(SeedOnly(), name="noise")
        detsdk.snapshot(ignore=["registered noise"])
        before = detsdk.status().ok
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            (detsdk.restore if sys.argv[1:] else detsdk.snapshot)("state.json")
        named = ["registered noise" in str(each.message) for each in said]
        show(before=before, after=detsdk.status().ok, named=named)
    """
    expected = {"before": True, "after": False, "named": [True]}
    assert program(source) == program(source, 1, "resumed") == expected
    with refuses("must be a list of names"):
        detsdk.snapshot(ignore="opencv")


@posix_only
@needs("torch", "cv2", "polars", "onnxruntime")
@fresh
def test_libraries_that_cannot_save_are_named():
    import cv2  # noqa: F401
    import onnxruntime  # noqa: F401
    import polars  # noqa: F401
    import torch
    from torch.utils.data import DataLoader

    detsdk.lock(1)
    loader = DataLoader(
        range(2), num_workers=1, persistent_workers=True, generator=torch.Generator()
    )
    assert len(list(loader)) == 2
    with warns("cannot save"):
        unsaved = detsdk.snapshot()["unsaved"]
    assert sorted(unsaved) == ["onnxruntime", "opencv", "polars"]
