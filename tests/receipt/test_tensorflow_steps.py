"""The steps of TensorFlow without Keras."""

import numpy as np
import pytest
from support import fresh, needs
from support.steps import first_difference, parts_of, steps_of, unchanged_steps_of

import detsdk

X = np.random.RandomState(0).rand(4, 3, 2).astype("float32")


@pytest.mark.slow
@needs("tensorflow")
@fresh
def test_each_update_of_a_module_is_a_step():  # noqa: C901  # one import for all the cases
    detsdk.lock(0, threads=1, skip=["audit"])
    import tensorflow as tf

    def train(run, *, optimizer=None, x=X):
        model = tf.Module()
        model.w, model.b = tf.Variable([1.0, 2.0], name="w"), tf.Variable(0.0, name="b")

        def step(batch):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((batch * model.w + model.b) ** 2)
            pairs = list(zip(tape.gradient(loss, model.variables), model.variables))
            if optimizer:
                optimizer(0.1).apply_gradients(pairs)
            else:
                for gradient, variable in pairs:
                    variable.assign_sub(0.1 * gradient)
            return loss

        run(model, step, tf.constant(x))
        return model.w.numpy().tobytes()

    def each(wrap):
        return lambda model, step, batches: list(map(wrap(step), batches))

    def from_iterator(model, step, batches):
        iterator = iter(tf.data.Dataset.from_tensor_slices(batches))
        traced = tf.function(lambda iterator: step(next(iterator)))
        for _ in batches:
            traced(iterator)

    def exported(model, step, batches):
        model.step = tf.function(step).get_concrete_function(tf.TensorSpec((3, 2)))
        list(map(model.step, batches))
        tf.saved_model.save(model, "saved", signatures=model.step)

    def in_a_while(model, step, batches):
        def body(n):
            step(batches[n])
            return (n + 1,)

        tf.function(lambda: tf.while_loop(lambda n: n < 4, body, (0,)))()

    def in_a_dataset(model, step, batches):
        dataset = tf.data.Dataset.from_tensor_slices(batches)
        tf.function(lambda: dataset.reduce(0.0, lambda _, batch: step(batch)))()

    eager = unchanged_steps_of(train, run=each(lambda step: step))
    assert [parts_of(step) for step in eager] == [{"loss", "gradients", "weights"}] * 4
    assert eager[0].names["weights"] == ("b", "w")
    changed = np.concatenate([X[:2], X[:2]])
    for run in each(tf.function), each(tf.function(jit_compile=True)), from_iterator, exported:
        base = unchanged_steps_of(train, run=run)
        assert [parts_of(step) for step in base] == [{"data", "loss", "weights"}] * 4
        assert base[3].numbers["loss"] == pytest.approx(eager[3].numbers["loss"])
        assert first_difference(base, steps_of(train, run=run, x=changed)) == (3, "data")
    for run in in_a_while, in_a_dataset:
        looped = unchanged_steps_of(train, run=run)
        assert [parts_of(step) for step in looped] == [set()] * 3 + [{"loss", "weights"}]
    descent = tf.compat.v1.train.GradientDescentOptimizer
    assert len(steps_of(train, run=each(lambda step: step), optimizer=descent)) == 4

    def in_a_session():
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            batch, w = tf.compat.v1.placeholder("float32", (3, 2), "batch"), tf.Variable([1.0, 2.0])
            loss = tf.reduce_mean(tf.nn.dropout(batch * w, 0.5) ** 2)
            update = tf.group(descent(0.1).minimize(loss))
            session.run(w.initializer)
            for rows in X:
                session.run({"update": update, "loss": loss}, {batch: rows})
                session.run(loss, {batch: rows})
            return session.run(w).tobytes()

    def seeded():
        detsdk.lock(0, threads=1, skip=["audit"])
        return in_a_session()

    assert [parts_of(e) for e in unchanged_steps_of(seeded)] == [{"data", "loss", "weights"}] * 4


@pytest.mark.extended
@pytest.mark.old_tensorflow
@needs("tensorflow", "tensorflow_estimator")
@fresh
def test_an_estimator_has_steps():
    import tensorflow as tf

    def model_fn(features, labels, mode):
        loss = tf.reduce_sum((tf.compat.v1.get_variable("weights", (8,)) * features) ** 2)
        step = tf.compat.v1.train.AdamOptimizer().minimize(
            loss, tf.compat.v1.train.get_global_step()
        )
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)

    estimator = tf.estimator.Estimator(model_fn, "saved")
    found = steps_of(lambda: estimator.train(lambda: (tf.ones(8), tf.ones(1)), steps=3))
    assert [parts_of(each) for each in found] == [{"loss", "weights"}] * 3
