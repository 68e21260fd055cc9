"""The steps of Keras, on each of its backends."""

import importlib
import os

import numpy as np
import pytest
from support import fresh, needs
from support.steps import EVERYTHING, first_difference, parts_of, steps_of, unchanged_steps_of

import detsdk

BACKENDS = [
    pytest.param(
        "keras", "tensorflow", marks=[needs("keras", "tensorflow"), pytest.mark.old_tensorflow]
    ),
    pytest.param("keras", "jax", marks=needs("keras", "jax")),
    pytest.param("keras", "torch", marks=needs("keras", "torch")),
]
EXTENDED = [*BACKENDS, pytest.param("tf_keras", "tensorflow", marks=needs("tf_keras"))]
X = np.random.RandomState(0).rand(15, 4).astype("float32")
Y = X[:, :1] * 2


def _keras(module, backend):
    os.environ["KERAS_BACKEND"] = backend
    detsdk.lock(0, threads=1, skip=["audit"])
    return importlib.import_module(module)


def _model(keras, rate=0.2, momentum=0.9, name="first", kind=None):
    detsdk.lock(0, threads=1, skip=["audit"])
    layers, x = keras.layers, keras.Input((4,))
    hidden = layers.BatchNormalization(momentum=momentum)(layers.Dense(6, name=name)(x))
    return (kind or keras.Model)(x, layers.Dense(1)(layers.Dropout(rate)(hidden)))


def _bits(model):
    return [each.tobytes() for each in model.get_weights()]


def _fit(keras, *, x=X, later=0.01, optimizer=None, options=None, fitting=None, **changes):
    model = _model(keras, **changes)
    rates = keras.optimizers.schedules.PiecewiseConstantDecay([1], [0.01, later])
    model.compile(optimizer or keras.optimizers.Adam(rates), "mse", **(options or {}))
    fitting = {"batch_size": 3, "shuffle": False, "verbose": 0, **(fitting or {})}
    return model.fit(x, Y, **fitting).history["loss"], _bits(model)


@pytest.mark.slow
@pytest.mark.parametrize(("module", "backend"), BACKENDS)
@fresh
def test_a_regression_in_fit_gets_its_step_and_part(module, backend):
    keras = _keras(module, backend)
    base = unchanged_steps_of(_fit, keras=keras)
    assert len(base) == 5
    assert parts_of(base[0]) == (EVERYTHING if backend == "torch" else EVERYTHING - {"gradients"})
    assert any("first/kernel" in name for name in base[0].names["weights"])
    assert base[0].names["data"] == ("x", "y")
    assert [len(base[0].names[part]) for part in ("weights", "buffers")] == [6, 2]
    assert base[0].numbers["learning_rate"] == 0.01

    def after(**changes):
        return first_difference(base, steps_of(_fit, keras=keras, **changes))

    assert after(x=X[[*range(9), 10, 9, *range(11, 15)]]) == (4, "data")
    assert after(rate=0.5) == (1, "loss")
    assert after(later=0.02) == (3, "weights")
    assert after(momentum=0.5) == (1, "buffers")
    harmless = {"options": {"metrics": ["mae"]}, "fitting": {"validation_data": (X, Y)}}
    assert after(name="renamed", **harmless) is None

    rate = 0.2
    if backend == "torch":  # `fit` makes a loader, whose seed shifts the dropout's draws
        base = steps_of(_fit, keras=keras, rate=(rate := 0))

    def batch_by_batch():
        model = _model(keras, rate)
        model.compile(keras.optimizers.Adam(0.01), "mse")
        losses.extend(model.train_on_batch(X[n : n + 3], Y[n : n + 3]) for n in range(0, 15, 3))

    losses = []
    for ours, theirs in zip(base, steps_of(batch_by_batch)):
        assert all(ours.parts[part] == theirs.parts[part] for part in parts_of(ours))
    assert [each.numbers["loss"] for each in base] == pytest.approx(losses, rel=1e-5)
    assert "train_function" not in vars(keras.Model)


@pytest.mark.extended
@pytest.mark.parametrize(("module", "backend"), EXTENDED)
@fresh
def test_each_way_to_compile_has_one_step_for_each_batch(module, backend):
    keras = _keras(module, backend)
    base = steps_of(_fit, keras=keras)
    losses = pytest.approx([each.numbers["loss"] for each in base], rel=1e-3)

    together = unchanged_steps_of(_fit, keras=keras, options={"steps_per_execution": 3})
    assert len(together) == 5
    assert parts_of(together[2]) == parts_of(together[4]) == parts_of(base[0])
    assert [e.parts["data"] for e in together[2::2]] == [e.parts["data"] for e in base[2::2]]
    assert together[4].numbers == pytest.approx(base[4].numbers, rel=1e-3)

    eager = unchanged_steps_of(
        _fit, keras=keras, options={"run_eagerly": True, "jit_compile": False}
    )
    assert parts_of(eager[0]) == EVERYTHING
    assert [each.parts["data"] for each in eager] == [each.parts["data"] for each in base]

    def scaled():
        return _fit(
            keras, optimizer=keras.mixed_precision.LossScaleOptimizer(keras.optimizers.Adam(0.01))
        )

    assert [each.numbers["loss"] for each in unchanged_steps_of(scaled)] == losses
    if hasattr(keras, "ops"):
        slow = keras.optimizers.SGD(gradient_accumulation_steps=2)
        assert len(steps_of(_fit, keras=keras, optimizer=slow)) == 5
    if backend == "tensorflow":
        compiled = unchanged_steps_of(_fit, keras=keras, rate=0, options={"jit_compile": True})
        assert [parts_of(each) for each in compiled] == [parts_of(base[0])] * 5


@pytest.mark.extended
@pytest.mark.old_tensorflow
@needs("keras", "tensorflow")
@fresh
def test_a_loop_of_ones_own_on_tensorflow():
    keras = _keras("keras", "tensorflow")
    import tensorflow as tf

    def train(wrap=lambda step: step, y=Y, **changes):
        model, optimizer = _model(keras, **changes), keras.optimizers.SGD(0.1)
        loss_of = keras.losses.MeanSquaredError()

        @wrap
        def step(x, y, *, is_training):
            with tf.GradientTape() as tape:
                loss = loss_of(y, model(x, training=is_training))
            if is_training:
                weights = model.trainable_weights
                optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))

        for n in 0, 5, 10:
            step(tf.constant(X[n : n + 5]), tf.constant(y[n : n + 5]), is_training=True)
            step(tf.constant(X), tf.constant(Y), is_training=False)
        return _bits(model)

    for wrap, parts in (lambda step: step, EVERYTHING), (tf.function, EVERYTHING - {"gradients"}):
        base = unchanged_steps_of(train, wrap=wrap)
        assert [parts_of(each) for each in base] == [parts] * 3
        assert base[0].numbers["learning_rate"] == 0.1
        relabelled = np.concatenate([Y[:-1], [[7]]], dtype="float32")
        assert first_difference(base, steps_of(train, wrap=wrap, y=relabelled)) == (3, "data")
        assert first_difference(base, steps_of(train, wrap=wrap, rate=0.5)) == (1, "loss")
        assert first_difference(base, steps_of(train, wrap=wrap, momentum=0.5)) == (1, "buffers")

    class Twice(keras.Model):
        def train_step(self, data):
            for _ in range(2):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((self(data[0], training=True) - data[1]) ** 2)
                weights = self.trainable_weights
                self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            return {"loss": loss}

    own = unchanged_steps_of(_fit, keras=keras, kind=Twice)
    assert [parts_of(each) for each in own] == [EVERYTHING - {"gradients"}] * 5


@pytest.mark.extended
@needs("keras", "torch")
@fresh
def test_a_loop_of_ones_own_on_torch():
    keras = _keras("keras", "torch")

    def train():
        model, optimizer = _model(keras), keras.optimizers.SGD(0.1)
        for n in 0, 5:
            model.zero_grad()
            keras.losses.MeanSquaredError()(
                Y[n : n + 5], model(X[n : n + 5], training=True)
            ).backward()
            optimizer.apply(
                [each.value.grad for each in model.trainable_weights], model.trainable_weights
            )
        return _bits(model)

    assert [parts_of(each) for each in unchanged_steps_of(train)] == [EVERYTHING] * 2


@pytest.mark.extended
@needs("keras", "jax")
@fresh
def test_a_loop_of_ones_own_on_jax():
    keras = _keras("keras", "jax")
    import jax

    def train(wrap):
        model, optimizer = _model(keras), keras.optimizers.Adam(0.1)
        optimizer.build(model.trainable_variables)

        def loss_of(weights, others, x, y):
            predicted, others = model.stateless_call(weights, others, x, training=True)
            return ((predicted - y) ** 2).mean(), others

        @wrap
        def step(state, x, y):
            (loss, others), grads = jax.value_and_grad(loss_of, has_aux=True)(*state[:2], x, y)
            weights, slots = optimizer.stateless_apply(state[2], grads, state[0])
            return loss, (weights, others, slots)

        variables = model.trainable_variables, model.non_trainable_variables, optimizer.variables
        state = tuple([each.value for each in own] for own in variables)
        for n in 0, 5:
            _, state = step(state, X[n : n + 5], Y[n : n + 5])
        return [np.asarray(each).tobytes() for each in state[0]]

    jitted = unchanged_steps_of(train, wrap=jax.jit)
    assert [parts_of(each) for each in jitted] == [EVERYTHING - {"gradients"}] * 2
    assert len(unchanged_steps_of(train, wrap=lambda step: step)) == 2
