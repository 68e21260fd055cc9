"""The number of workers in tf.data and in Keras's PyDataset."""

from pathlib import Path

import pytest
from support import fresh, needs, program

import detsdk


@needs("tensorflow")
@pytest.mark.old_tensorflow
@fresh
def test_parallel_calls_and_reads_change_nothing_under_the_option():
    import tensorflow as tf

    from detsdk._random import lock_state

    for name in "abc":
        Path(name).write_text(f"{name}1\n{name}2\n")

    def elements(count, **options):
        detsdk.lock(1, skip=["audit"], **options)
        rows, facts = tf.data.Dataset.range(4), []
        lock_state.on_fact = lambda *fact: facts.append(fact)
        datasets = [
            rows.map(lambda _: tf.random.normal(()), count),
            rows.map(lambda _: tf.random.normal((), seed=1), count),
            rows.interleave(lambda n: rows.map(lambda m: 4 * n + m), num_parallel_calls=count),
            tf.data.TextLineDataset(list("abc"), num_parallel_reads=count),
        ]
        assert ("workers", "num_parallel_reads", count) in facts or options
        return [list(each.as_numpy_iterator()) for each in datasets]

    one, two = elements(1), elements(2)
    assert one[:2] == two[:2]
    assert one[3] != two[3]
    invariant = [elements(count, worker_invariant=True) for count in (None, 1, 3, 40, -1)]
    assert invariant == [invariant[0]] * 5


@needs("keras")
@pytest.mark.parametrize(
    "backend",
    [
        pytest.param("tensorflow", marks=needs("tensorflow")),
        pytest.param("torch", marks=[needs("torch"), pytest.mark.extended]),
    ],
)
def test_a_pydataset_draws_the_same_for_any_workers_under_the_option(backend):
    source = """
        import keras

        class Noisy(keras.utils.PyDataset):
            def __len__(self):
                return 3

            def __getitem__(self, index):
                return np.array([draw()]), np.ones((1, 1))

        def losses(is_invariant, **workers):
            detsdk.lock(1, skip=["audit"], worker_invariant=is_invariant)
            model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
            model.compile(keras.optimizers.SGD(0.0), "mse", run_eagerly=True)
            data = {"x": Noisy(**workers), "validation_data": Noisy(**workers)}
            past = model.fit(**data, epochs=2, verbose=0).history
            return [*past["loss"], *past["val_loss"], np.random.rand()]

        ways = [{}, {"workers": 2, "use_multiprocessing": True}, {"workers": 3}]
        plain = [losses(False, **each) for each in ways[:2]]
        show(plain=plain, invariant=[losses(True, **each) for each in ways])
    """
    found = program(source, env={"KERAS_BACKEND": backend}, skip=["audit"])
    assert found["plain"][0] != found["plain"][1]
    assert found["invariant"] == [found["invariant"][0]] * 3
    assert len(set(found["invariant"][0])) == 5
