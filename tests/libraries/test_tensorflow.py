"""The lock in TensorFlow and Keras. An import takes ten seconds, so each test checks a lot."""

import os
import random

import pytest
from support import call, control, fresh, needs, refuses, states, warns

import detsdk


def graph_draw(op_seed=None):
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return session.run(tf.random.uniform((2,), seed=op_seed)).tolist()


def sources(seed=None, skip=(), late=False):
    if late:
        import tensorflow as tf
    if seed is not None:
        detsdk.lock(seed, threads=3, skip=skip)
    import tensorflow as tf

    if seed is not None:
        assert set(states("tensorflow").values()) == {"applied", "skipped"}
        assert tf.config.threading.get_intra_op_parallelism_threads() == 3
        assert tf.config.threading.get_inter_op_parallelism_threads() == 3
        tf.config.set_visible_devices([], "GPU")  # raises if the lock has started TensorFlow
        tf.config.threading.set_inter_op_parallelism_threads(1)
        with pytest.raises(ValueError, match="determinism"):
            tf.compat.v1.image.sample_distorted_bounding_box([9, 9, 3], [[[0.0, 0, 1, 1]]])
    return {
        "eager": tf.random.uniform((2,)).numpy().tolist(),
        "function": tf.function(lambda: tf.random.normal((2,)))().numpy().tolist(),
        "other function": tf.function(lambda: tf.random.normal((2,)))().numpy().tolist(),
        "generator": tf.random.get_global_generator().normal((2,)).numpy().tolist(),
        "dataset": [int(each) for each in tf.data.Dataset.range(20).shuffle(20)],
        "first graph": graph_draw(),
        "second graph": graph_draw(),
        "op seed": graph_draw(op_seed=5),
    }


@pytest.mark.old_tensorflow
@needs("tensorflow")
def test_each_source_of_randomness_varies_without_seeds_and_repeats_with_them():
    def in_common(a, b):
        return {key for key in a if a[key] == b[key]}

    plain, locked = call(sources), call(sources, seed=1)
    assert locked == call(sources, seed=1, late=True)
    assert locked["first graph"] != locked["second graph"]
    # Op determinism makes unseeded ops raise. A server that skips the seeds must get noise.
    server = call(sources, seed=1, skip=["seeds"])
    assert in_common(plain, locked) == in_common(server, locked) == {"op seed"}
    assert in_common(plain, server) == {"op seed"}
    assert server["function"] != server["other function"]


@needs("tensorflow")
@fresh
def test_a_small_count_from_the_environment_does_not_starve_nested_functions():
    os.environ["OMP_NUM_THREADS"] = "1"
    assert detsdk.lock().threads == 1
    import tensorflow as tf

    assert tf.config.threading.get_inter_op_parallelism_threads() == len(os.sched_getaffinity(0))
    inner = tf.function(lambda x: tf.py_function(abs, [x], x.dtype) + 1)
    outer = tf.function(lambda x: tf.py_function(inner, [x], x.dtype))
    if len(os.sched_getaffinity(0)) > 1:  # TensorFlow's own default has the same limit
        assert outer(tf.constant(-1.0)) == 2


@pytest.mark.old_tensorflow
@needs("tensorflow")
@fresh
def test_a_late_lock_and_a_with_block():
    import tensorflow as tf
    from tensorflow.python.framework import config

    count = os.cpu_count() + 1
    tf.random.set_seed(8)
    expected = tf.random.uniform((2,)).numpy().tolist()
    tf.random.set_seed(8)
    generator = tf.random.get_global_generator()
    state = generator.state.numpy().tolist()

    with refuses("tensorflow.threads came too late"):
        detsdk.lock(1, threads=count, strict=True)
    with warns("tensorflow.*threads came too late"), detsdk.lock(1, threads=count):
        assert not detsdk.status()

    draws = []
    for seed in 1, 1, 2:
        with detsdk.lock(seed, tf32=False, skip=["threads"]):
            assert not tf.config.experimental.tensor_float_32_execution_enabled()
            draws.append([generator.normal(()).numpy(), *graph_draw()])
    assert draws[0] == draws[1]
    assert set(draws[0]).isdisjoint(draws[2])

    assert tf.random.uniform((2,)).numpy().tolist() == expected
    assert generator.state.numpy().tolist() == state
    assert tf.Graph().seed is None
    assert not config.is_op_determinism_enabled()
    assert tf.config.experimental.tensor_float_32_execution_enabled()

    detsdk.lock(1, skip=["threads"])
    config.disable_op_determinism()
    assert control("tensorflow.op-determinism").state == "drifted"
    config.enable_op_determinism()


@needs("tensorflow_estimator")
@fresh
def test_estimators_with_and_without_a_run_config():
    import tensorflow as tf

    v1 = tf.compat.v1

    def model_fn(features, labels, mode):
        weights = v1.get_variable("weights", (8,))
        loss = tf.reduce_sum(tf.nn.dropout(weights * features, 0.5) ** 2)
        step = v1.train.GradientDescentOptimizer(0.1).minimize(loss, v1.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)

    def train(config=None):
        estimator = tf.estimator.Estimator(model_fn, f"model-{os.urandom(8).hex()}", config)
        estimator.train(lambda: (tf.ones(8), tf.ones(1)), steps=3)
        return estimator.get_variable_value("weights").tobytes()

    def under(seed, config=None):
        detsdk.lock(seed, skip=["threads"])
        return train(config)

    explicit = tf.estimator.RunConfig(tf_random_seed=7)
    unlocked = train(explicit)
    tf.keras.utils.set_random_seed(1)
    first = train()
    tf.keras.utils.set_random_seed(1)
    assert train() != first

    assert under(1) == under(1) == under(1, tf.estimator.RunConfig()) != under(2)
    assert under(1) != train()
    assert under(1, explicit) == unlocked


@pytest.mark.old_tensorflow
@pytest.mark.parametrize(
    ("module", "backend"),
    [
        pytest.param("keras", "tensorflow", marks=needs("keras", "tensorflow")),
        pytest.param("keras", "torch", marks=needs("keras", "torch")),
        pytest.param("keras", "jax", marks=needs("keras", "jax")),
        pytest.param("tf_keras", "tensorflow", marks=needs("tf_keras")),
    ],
)
@fresh
def test_keras_draws_what_its_own_seed_call_gives(module, backend):
    import importlib

    detsdk.lock(3, skip=["audit"])
    os.environ["KERAS_BACKEND"] = backend
    keras = importlib.import_module(module)
    import numpy as np

    assert keras.backend.backend() == backend

    def draw():
        layers = [keras.Input((4,)), keras.layers.Dense(4), keras.layers.Dropout(0.5)]
        model = keras.Sequential(layers)
        x = np.arange(64, dtype="float32").reshape(16, 4) / 64
        model.compile("sgd", "mse")
        model.fit(x, x, batch_size=4, verbose=0)
        numbers = [model.get_weights()[0].tolist(), random.random(), np.random.rand()]
        if keras.__version__.startswith("3"):
            numbers.append(keras.ops.convert_to_numpy(keras.random.normal((2,))).tolist())
        return numbers

    locked = draw()
    assert control(f"{module}.seed").state == "applied"
    assert draw() != locked
    keras.utils.set_random_seed(3)
    assert draw() == locked
    detsdk.lock(3, skip=["audit"])
    assert draw() == locked
    detsdk.lock(4, skip=["audit"])
    assert draw()[0] != locked[0]

    def weights_after_own_seed(own):
        detsdk.lock(3, skip=["audit"])
        random.seed(own)
        return draw()[0]

    assert weights_after_own_seed(1) == weights_after_own_seed(1) != weights_after_own_seed(2)


@needs("keras", "tensorflow", "cv2")
@fresh
def test_a_library_can_be_imported_while_a_function_is_traced():
    detsdk.lock(1)
    import keras
    import tensorflow as tf

    keras.random.normal(())

    @tf.function
    def step():
        import cv2  # noqa: F401

        return tf.ones(())

    assert step() == 1
    assert control("opencv.seed").state == "applied"


@needs("tensorflow", "torch", "jax")
@fresh
def test_importing_tensorflow_moves_no_stream_and_keeps_quiet_about_jax():
    import sys

    detsdk.lock(6, strict=True)
    import numpy as np
    import torch

    generator = torch.Generator().manual_seed(6)
    pairs = [
        (random.random, random.Random(6).random),
        (np.random.rand, np.random.RandomState(6).rand),
        (lambda: torch.rand(1), lambda: torch.rand(1, generator=generator)),
    ]
    assert all(drawn() == expected() for drawn, expected in pairs)
    import tensorflow as tf

    assert all(drawn() == expected() for drawn, expected in pairs)
    tf.ones(2)
    assert "jax" in sys.modules
    assert detsdk.status()
    assert detsdk.lock(strict=True)
    for _ in range(2):
        with refuses("jaxlib-cpu-matvec-reduce"):
            sys.modules["jax"].numpy.ones(2)
