"""Stopping a TensorFlow job at any step, and resuming it from a snapshot."""

import gc
import itertools
import json
import warnings

import pytest
from support import fresh, needs, program, refuses, warns

import detsdk

STEPS, EPOCHS = 3, 3
RECIPES = ["next", "skip", "skip all", "forward", "checkpoint", "restore last"]


def pipelines():
    """Each gives three batches an epoch."""
    import numpy as np
    import tensorflow as tf

    datasets, automatic = tf.data.Dataset, tf.data.AUTOTUNE

    def rows():
        return datasets.from_tensor_slices(np.arange(12, dtype="float32"))

    def noisy(x):
        return x + tf.random.normal(())

    def in_python():
        own = np.random.default_rng()
        for index in np.random.permutation(12):
            yield index + np.random.rand() + own.random()

    def with_generator():
        generator = tf.random.get_global_generator()
        return rows().shuffle(12).map(lambda x: x + generator.normal(())).batch(4)

    def with_own_seed():
        tf.random.set_seed(5)
        return rows().shuffle(12).map(noisy).batch(4)

    def captured():
        inner = rows().take(4).shuffle(4)
        return datasets.range(3).flat_map(lambda _: inner).batch(4)

    number = tf.TensorSpec((), "float32")
    return {
        "usual": lambda: rows().shuffle(12).map(noisy, automatic).batch(4).prefetch(automatic),
        "seeded": lambda: rows().shuffle(5, seed=3).batch(4),
        "length unknown": lambda: rows().filter(lambda x: x >= 0).shuffle(9).map(noisy).batch(4),
        "repeated": lambda: rows().take(6).shuffle(6).repeat(2).map(noisy).batch(4).prefetch(2),
        "cached": lambda: rows().shuffle(12).map(noisy).cache().shuffle(12).batch(4),
        "python": lambda: datasets.from_generator(in_python, output_signature=number).batch(4),
        "generator": with_generator,
        "own seed": with_own_seed,
        "scanned": lambda: rows().scan(0, lambda state, x: (state, noisy(x))).batch(4),
        "mixed": lambda: datasets.sample_from_datasets([rows().take(6), rows().skip(6)]).batch(4),
        "captured": captured,
        "cached part": lambda: rows().repeat(2).shuffle(24).take(12).cache().shuffle(12).batch(4),
        "part of cached": lambda: rows().repeat(2).shuffle(9).cache().shuffle(24).batch(4).take(3),
    }


def train(make, recipe="next", stop=None, saved=None, *, anew=False):
    """Return the batches and draws of each step, or at `stop` what a checkpoint would hold."""
    import numpy as np
    import tensorflow as tf

    detsdk.lock(1, skip=["audit"])
    dataset, weight = None if anew else make(), tf.Variable(1.0)
    seen = list(saved["seen"]) if saved else []
    if saved and recipe != "restore last":
        detsdk.restore(saved["snapshot"])
    first, skip = divmod(len(seen), STEPS)
    if saved and recipe in ("skip all", "checkpoint", "restore last") and not skip:
        first, skip = first - 1, STEPS
    for _ in range(first, EPOCHS):
        dataset = make() if anew else dataset
        assert recipe != "forward" or detsdk.fast_forward(dataset, skip) == skip
        batches = iter(dataset.skip(skip) if recipe == "skip" and skip else dataset)
        checkpoint = tf.train.Checkpoint(batches=batches)
        if skip and recipe in ("checkpoint", "restore last"):
            checkpoint.read("batches").assert_consumed()
            if recipe == "restore last":
                detsdk.restore(saved["snapshot"])
        elif recipe not in ("skip", "forward"):
            list(itertools.islice(batches, skip))
        skip = 0
        for batch in batches:
            with tf.GradientTape() as tape:
                loss = weight * tf.random.normal(())
            seen.append(
                [batch.numpy().tolist(), float(tape.gradient(loss, weight)), np.random.rand()]
            )
            if len(seen) == stop:
                if recipe in ("checkpoint", "restore last"):
                    checkpoint.write("batches")
                return {"seen": seen, "snapshot": json.loads(json.dumps(detsdk.snapshot()))}
    return seen


def differing(names, recipes, stops, **options):
    warnings.simplefilter("error", detsdk.DeterminismWarning)
    found = []
    pipelines()
    gc.freeze()  # a snapshot then searches less
    for name in names:
        make = pipelines()[name]
        whole = train(make, **options)
        assert whole[0][0] != whole[STEPS][0], name
        for recipe in recipes:
            for stop in stops:
                saved = train(make, recipe, stop, **options)
                if train(make, recipe, saved=saved, **options) != whole:
                    found.append((name, recipe, stop))
    return found


@needs("tensorflow")
@pytest.mark.old_tensorflow
@fresh
def test_a_loop_over_a_dataset_resumes_at_any_step():
    assert differing(["usual"], RECIPES, [4, 6]) == []
    assert differing(["usual"], ["next"], [3, 4], anew=True) == []
    assert differing(["length unknown", "python"], ["next"], [4, 6]) == []
    assert differing(["cached", "generator"], ["skip"], [4]) == []
    assert differing(["cached"], ["checkpoint", "restore last"], [1]) == []
    assert differing(["cached part", "part of cached"], ["next"], [3]) == []


@needs("tensorflow")
@pytest.mark.extended
@pytest.mark.parametrize("recipe", RECIPES)
@fresh
def test_every_kind_of_pipeline_resumes_by_every_recipe(recipe):
    names = list(pipelines())
    if recipe in ("checkpoint", "restore last"):  # TensorFlow refuses those with outside state
        names = [
            each for each in names if each not in ("python", "generator", "own seed", "scanned")
        ]
    found = differing(names, [recipe], [1, 3, 5])
    assert found == [], found


@needs("tensorflow")
@pytest.mark.old_tensorflow
@fresh
def test_following_a_pipeline_changes_none_of_its_numbers():
    def epochs(make, *skipped):
        detsdk.lock(1, skip=["audit", *skipped])
        dataset = make()
        return [[each.numpy().tolist() for each in dataset] for _ in range(EPOCHS)]

    for name, make in pipelines().items():
        assert epochs(make) == epochs(make, "tensorflow.resume"), name


@needs("tensorflow")
@fresh
def test_a_loop_that_was_left_before_the_snapshot_is_taken_up_or_begun_anew():
    import tensorflow as tf

    def run(plan, saved=None):
        detsdk.lock(1, skip=["audit"])
        dataset, weight, seen = pipelines()["usual"](), tf.Variable(1.0), []
        if saved:
            detsdk.restore(saved)
        for first, last in plan:
            for batch in itertools.islice(dataset, first, last):
                with tf.GradientTape() as tape:
                    loss = weight * batch
                seen.append(float(tape.gradient(loss, weight)))
        return seen, detsdk.snapshot()

    warnings.simplefilter("error", detsdk.DeterminismWarning)
    gc.freeze()
    saved = run([(0, 2)])[1]
    assert run([(2, 4), (0, 4)], saved)[0] == run([(0, 4), (0, 4)])[0][2:]
    assert run([(0, 2), (0, 2)], saved)[0] == run([(0, 2)] * 3)[0][2:]


def endless(saved=None, stop=None, recipe="next"):
    """Train on one iterator over a repeated dataset, which a tf.function with dropout reads."""
    import tensorflow as tf

    detsdk.lock(1, skip=["audit"])
    batches = iter(pipelines()["usual"]().repeat().prefetch(4))
    checkpoint, weight = tf.train.Checkpoint(batches=batches), tf.Variable(0.0)

    @tf.function
    def step(iterator):
        batch = tf.nn.dropout(tf.ensure_shape(next(iterator), [4]), 0.3)
        whole = tf.cast(tf.random.uniform([3], 0, 99, "int32"), "float32")
        weight.assign_add(1)
        return tf.concat([batch, whole, tf.random.normal([2]), tf.random.truncated_normal([5])], 0)

    seen = list(saved["seen"]) if saved else []
    if saved:
        detsdk.restore(saved["snapshot"])
        if recipe == "checkpoint":
            checkpoint.read("batches")
        for _ in seen if recipe == "next" else ():
            next(batches)
    while len(seen) < 9:
        seen.append(step(batches).numpy().tolist())
        if len(seen) == stop:
            checkpoint.write("batches")
            return {"seen": seen, "snapshot": json.loads(json.dumps(detsdk.snapshot()))}
    return seen


@needs("tensorflow")
@pytest.mark.old_tensorflow
@fresh
def test_random_ops_in_a_function_and_an_endless_dataset_resume_twice():
    import tensorflow as tf

    warnings.simplefilter("error", detsdk.DeterminismWarning)
    whole = endless()
    gc.freeze()
    for recipe in "next", "checkpoint":
        assert endless(endless(endless(stop=4), 7, recipe), recipe=recipe) == whole

    def draws(sizes, saved=None):
        detsdk.lock(1, skip=["audit"])
        noise = tf.function(lambda x: tf.random.normal([tf.shape(x)[0], 2]), reduce_retracing=True)
        if saved:
            detsdk.restore(saved)
        drawn = [
            [
                noise(tf.zeros(size)).numpy().tolist(),
                tf.random.normal([size], seed=4).numpy().tolist(),
                tf.random.uniform([size], 0, 999, "int64", seed=4).numpy().tolist(),
            ]
            for size in sizes
        ]
        return drawn, detsdk.snapshot()

    later = draws([4, 3, 2, 4, 3, 4, 2])[0][4:]
    assert draws([3, 4, 2], draws([4, 3, 2, 4])[1])[0] == later != draws([3, 4, 2])[0]


@needs("tensorflow")
@fresh
def test_what_cannot_be_saved_or_restored_is_said():
    import tensorflow as tf

    def unsaved(_alive):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", detsdk.DeterminismWarning)
            return detsdk.snapshot()["unsaved"].get("tensorflow kernels", "")

    def called(function, *arguments):
        traced = tf.function(function)
        traced(*arguments)
        return traced, arguments

    usual = pipelines()["usual"]
    gc.freeze()
    early = tf.data.Dataset.range(4).shuffle(4)
    detsdk.lock(1, skip=["audit"])
    assert "cannot follow" in unsaved(early)
    del early
    assert unsaved(usual()) == ""
    shuffling = lambda: tf.random.shuffle([1, 2, 3])  # noqa: E731
    assert "tf.random.Generator" in unsaved(called(shuffling))
    sized = lambda size: tf.random.normal([size])  # noqa: E731
    assert "tf.random.Generator" in unsaved(called(sized, tf.constant(2)))
    looping = lambda it: tf.map_fn(lambda _: next(it), tf.zeros(2))  # noqa: E731
    assert "place is not known" in unsaved(called(looping, iter(usual())))
    assert "leave the seed out" in unsaved([tf.random.shuffle([1, 2], seed=1) for _ in "ab"])
    assert not detsdk.status().ok

    saved = train(usual, stop=5)
    with warns("Skip 2 batches"):
        train(usual, saved={**saved, "seen": saved["seen"][:3]})
    with warns("was not restored"):
        train(lambda: (tf.random.normal(()), usual())[1], saved=saved)


@needs("tensorflow")
@pytest.mark.old_tensorflow
@fresh
def test_kept_elements_that_a_new_process_cannot_make_again_are_named():
    import numpy as np
    import tensorflow as tf

    def unsaved(dataset, read=list):
        _alive = read(dataset)
        return detsdk.snapshot()["unsaved"].get("tensorflow kernels", "")

    def cycled(count):
        def read(dataset):
            batches = itertools.cycle(dataset)
            return batches, list(itertools.islice(batches, count))

        return read

    def in_python(function):
        def called(x):
            return tf.numpy_function(function, [x], "float64")

        return tf.data.Dataset.range(4).map(called)

    def noisy(x):
        return x + np.random.rand()

    warnings.simplefilter("ignore", detsdk.DeterminismWarning)
    usual = pipelines()["seeded"]
    gc.freeze()
    detsdk.lock(1, skip=["audit"])
    for count in 2, 5:
        assert "itertools.cycle" in unsaved(usual(), cycled(count))
    assert "draw after cache()" in unsaved(in_python(noisy).cache())
    assert unsaved(in_python(noisy).cache("cache")) == unsaved(in_python(np.sin).cache()) == ""
    assert "take() before cache()" in unsaved(usual().cache().shuffle(2).take(2))


@needs("tensorflow")
@pytest.mark.old_tensorflow
@fresh
def test_a_pass_after_the_last_batch_of_a_repeat_does_not_race_with_prefetching():
    import time

    import tensorflow as tf

    def slowly(x):
        time.sleep(0.05)
        return x

    def slow_batch(x):
        return tf.numpy_function(slowly, [x], "int64")

    def second_pass(read):
        detsdk.lock(1, skip=["audit"])
        slow_end = tf.data.Dataset.range(4).batch(4).map(slow_batch).skip(1)
        dataset = tf.data.Dataset.range(8).shuffle(8).batch(4).concatenate(slow_end).repeat(2)
        read(_first := iter(dataset))
        return [each.numpy().tolist() for each in dataset]

    assert second_pass(lambda first: list(itertools.islice(first, 4))) == second_pass(list)


@needs("tensorflow")
@fresh
def test_a_refused_snapshot_leaves_the_datasets_where_they_are():
    import numpy as np

    from detsdk._lock.snapshot_format import sealed

    def last_epoch(is_interrupted):
        detsdk.lock(1, skip=["audit"])
        dataset, _generator = pipelines()["seeded"](), np.random.default_rng()
        saved = detsdk.snapshot()
        list(dataset)
        name = next(each for each in saved["generators"] if each.startswith("unseeded numpy"))
        saved["generators"][name]["state"] = None
        if is_interrupted:
            with refuses("does not fit"):
                detsdk.restore(sealed(saved))
        return [each.numpy().tolist() for each in dataset]

    assert last_epoch(True) == last_epoch(False)


_FIT = """
    import gc, keras, warnings, tensorflow as tf
    gc.freeze()
    x = np.sin(np.arange(14 * 2, dtype="float32")).reshape(14, 2)

    def pairs():
        rows = tf.data.Dataset.from_tensor_slices((x, x[:, 0])).shuffle(14)
        return rows.map(lambda x, y: (x + tf.random.normal([2]), y), 2).batch(4).prefetch(2)

    class Noisy(keras.utils.PyDataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return x[index::4][:3] + np.random.rand(), x[:3, 0]

    DATA = {
        "dataset": lambda: dict(x=pairs(), validation_data=pairs()),
        "endless": lambda: dict(x=pairs().repeat(), steps_per_epoch=4),
        "carried": lambda: dict(x=pairs().repeat(2), steps_per_epoch=4),
        "unknown": lambda: dict(x=pairs().filter(lambda *_: True)),
        "arrays": lambda: dict(x=x, y=x[:, 0], batch_size=4),
        "python": lambda: dict(x=Noisy()),
    }

    def fit(kind, name=None, epoch=0):
        detsdk.lock(1, skip=["audit"])
        data, at = DATA[kind](), {}
        layers = [keras.layers.Dropout(0.3), keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input((2,)), *layers])
        model.compile("sgd", "mse", metrics=["mae"])

        def save(step):
            if not name and at["epoch"] == 1 and step in (1, 3, "end"):
                detsdk.snapshot(f"{kind} {step}.json")
                np.save(f"{kind} {step}", np.array(saving.model.get_weights(), object))

        if name:
            model.set_weights(np.load(f"{kind} {name}.npy", allow_pickle=True))
            detsdk.restore(f"{kind} {name}.json")
        saving = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, logs: at.update(epoch=epoch),
            on_train_batch_end=lambda step, logs: save(step),
            on_epoch_end=lambda epoch, logs: save("end"),
        )
        past = model.fit(**data, epochs=4, initial_epoch=epoch, callbacks=[saving], verbose=0)
        weights = [each.tolist() for each in model.get_weights()]
        return weights, past.history

    def unbroken(kind):
        weights, logs = fit(kind)
        return [(weights, {key: logs[key][epoch:] for key in logs}) for _, epoch in stops]

    def resumed(kind):
        return [fit(kind, *stop) for stop in stops]

    stops = [(1, 1), (3, 1), ("end", 2)]
    if sys.argv[1] == "both":
        runs = {kind: (unbroken(kind), resumed(kind)) for kind in sys.argv[2:]}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit(sys.argv[2], 1, 2)
        show(runs=runs, said=[str(each.message) for each in caught])
    else:
        show(**{kind: globals()[sys.argv[1]](kind) for kind in sys.argv[2:]})
"""
_ALL = "dataset endless carried unknown arrays python"


@needs("tensorflow", "keras")
@pytest.mark.parametrize(
    ("backend", "cases"),
    [
        ("tensorflow", "dataset endless"),
        pytest.param("tensorflow", _ALL, marks=pytest.mark.extended),
        pytest.param("torch", _ALL, marks=[needs("torch"), pytest.mark.extended]),
        pytest.param("jax", _ALL, marks=[needs("jax"), pytest.mark.extended]),
    ],
)
def test_fit_resumes_in_a_new_process_from_any_batch(backend, cases):
    def run(mode):
        options = {"env": {"KERAS_BACKEND": backend}, "skip": ["audit"]}
        return program(_FIT, 1, mode, *cases.split(), **options)

    unbroken = run("unbroken")
    assert run("resumed") == unbroken


@needs("tensorflow", "keras")
@pytest.mark.parametrize(
    ("backend", "kind"),
    [
        pytest.param("torch", "python", marks=needs("torch")),
        pytest.param("jax", "unknown", marks=needs("jax")),
    ],
)
def test_fit_resumes_with_the_same_logs_even_if_no_batch_of_the_epoch_is_left(backend, kind):
    shown = program(_FIT, 1, "both", kind, env={"KERAS_BACKEND": backend}, skip=["audit"])
    unbroken, resumed = shown["runs"][kind]
    assert resumed == unbroken
    assert any("Pass initial_epoch=1" in each for each in shown["said"])
