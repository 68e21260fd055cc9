"""Random ops inside tf.data pipelines, and inside the tasks of a pool."""

from support import (
    are_distinct,
    fresh,
    needs,
    program,
    warns,
)

import detsdk


@needs("tensorflow")
def test_tf_data_gets_new_noise_in_each_epoch_and_generators_get_their_own(assert_repeats):
    source = """
        import tensorflow as tf
        Dataset = tf.data.Dataset

        def noise(*_):
            return tf.random.normal((2,), dtype="float64")

        @tf.function
        def traced(number):
            if number % 2 == 0:
                return noise()
            return tf.random.uniform((2,), dtype="float64")

        def epochs(dataset):
            return [[each.tolist() for each in dataset.as_numpy_iterator()] for _ in range(2)]

        def abandoned():
            dataset = Dataset.range(1000).map(noise, tf.data.AUTOTUNE).prefetch(100)
            return [(next(iter(dataset)).numpy().tolist(), fresh())[0] for _ in range(4)]

        def rejecting(_):
            tries, value = 0, tf.constant(1.0, "float64")
            while value > 0.2 and tries < 1000:
                tries, value = tries + 1, tf.random.uniform((), dtype="float64")
            return value * tf.cast(tries < 1000, "float64")

        def looping(_):
            rows = tf.zeros(2, "float64")
            return tf.stack([tf.map_fn(noise, rows), tf.vectorized_map(noise, rows)])

        def box(_):
            return tf.image.sample_distorted_bounding_box([99, 99, 3], [[[0.0, 0, 1, 1]]])[1]

        def orders(dataset):
            return [str(epoch) for epoch in epochs(dataset.batch(1000))]

        shared = tf.random.get_global_generator()
        traced(tf.constant(0, "int64"))
        three, generator = Dataset.range(3), tf.random.Generator.from_non_deterministic_state
        show(
            maps=[
                epochs(three.map(noise)),
                epochs(three.map(map_func=noise).repeat(2)),
                abandoned(),
            ],
            loops=[epochs(three.map(rejecting)), epochs(three.map(looping))],
            scanned=epochs(three.scan(0, lambda state, _: (state, noise()))),
            windows=orders(
                Dataset.range(20).group_by_window(lambda n: n * 0, lambda _, d: d.shuffle(20), 20)
            ),
            mixed=orders(Dataset.sample_from_datasets([Dataset.range(20), Dataset.range(20, 40)])),
            boxes=[*orders(three.map(box)), *(str([box(0).numpy() for _ in "abc"]) for _ in "ab")],
            traced=epochs(three.map(traced)),
            nested=epochs(three.interleave(lambda _: three.map(noise), num_parallel_calls=2)),
            shuffled=orders(three.flat_map(lambda _: Dataset.range(20).shuffle(20))),
            filtered=orders(Dataset.range(60).filter(lambda _: tf.random.uniform(()) < 0.5)),
            python=epochs(
                three.map(lambda _: tf.numpy_function(lambda: np.array(fresh()), [], "float64"))
            ),
            generators=[
                each.normal((2,), dtype="float64").numpy().tolist()
                for each in [*map(generator, (None, None, "philox")), shared]
            ],
        )
    """
    assert_repeats(source)


@needs("tensorflow")
@fresh
def test_tf_data_keeps_its_statistics_its_structure_and_the_programs_seeds():
    import tensorflow as tf

    def epoch(function, size=2):
        return next(iter(tf.data.Dataset.range(size).map(function).batch(size)))

    def draws(_):
        return {
            "normal": tf.random.normal((), 3, 2),
            "truncated": tf.random.truncated_normal(()),
            "uniform": tf.random.uniform((), 2, 4),
            "integer": tf.random.uniform((), 0, 10, "int32"),
            "shuffled": tf.random.shuffle(tf.range(5))[0],
            "category": tf.random.categorical([[0.0, 1.0]], 1),
            "gamma": tf.random.gamma([2], [1.0, 3.0, 5.0], 2.0),
            "poisson": tf.random.poisson([2], [1.0, 5.0]),
            "flipped": tf.image.random_flip_left_right([[[0.0], [1.0]]])[0, 0],
        }

    def seeded():
        tf.random.set_seed(3)
        return epoch(lambda _: tf.random.normal(())).numpy().tolist()

    plain, expected = epoch(draws, 3000), seeded()
    detsdk.lock(1)
    for name, locked in epoch(draws, 3000).items():
        theirs, ours = plain[name].numpy(), locked.numpy()
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
        assert abs(ours.mean() - theirs.mean()) < 0.15 * theirs.std(), name
        assert abs(ours.std() - theirs.std()) < 0.15 * theirs.std(), name

    pairs = tf.data.Dataset.from_tensor_slices(([1.0, 2.0], {"y": [3, 4]}))
    noisy = pairs.map(lambda x, y: (x + tf.random.normal(()), y))
    assert (noisy.element_spec, len(noisy)) == (pairs.element_spec, 2)
    with_op_seed = pairs.map(lambda *_: tf.random.normal((), seed=4))
    assert list(with_op_seed.as_numpy_iterator()) == list(with_op_seed.as_numpy_iterator())
    with warns("has no stateless form"):
        pairs.map(lambda *_: tf.random.uniform_candidate_sampler([[0]], 1, 2, True, 9)[0])
    assert seeded() == expected


@needs("tensorflow")
@fresh
def test_tf_data_and_generators_stay_random_where_seeds_are_skipped():
    import tensorflow as tf

    def drawn():
        detsdk.lock(1, skip=["seeds"])
        dataset = tf.data.Dataset.range(2).map(lambda _: tf.random.normal((), dtype="float64"))
        generator = tf.random.Generator.from_non_deterministic_state()
        return [*map(float, [*dataset, *dataset]), float(generator.normal((), dtype="float64"))]

    assert are_distinct([drawn(), drawn()])


@needs("tensorflow", "onnxruntime", "onnx")
def test_the_frameworks_in_a_workers_tasks_follow_the_task():
    source = """
        import multiprocessing

        def task(_):
            import keras, onnxruntime, tensorflow as tf
            from onnx import TensorProto, helper
            node = helper.make_node("RandomUniform", [], ["y"], shape=[1], dtype=TensorProto.DOUBLE)
            graph = helper.make_graph(
                [node], "g", [], [helper.make_tensor_value_info("y", TensorProto.DOUBLE, [1])]
            )
            model = helper.make_model(
                graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
            )
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                in_graph = session.run(tf.random.normal((), dtype="float64"))
            return list(map(float, [
                tf.random.normal((), dtype="float64"),
                tf.random.get_global_generator().normal(()),
                in_graph,
                keras.random.normal(()),
                onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})[0][0],
            ]))

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(int(sys.argv[1])) as pool:
                show(all=pool.map(task, range(4), 1))
    """
    alone = program(source, 1, 1, skip=["audit"])
    assert program(source, 1, 2, skip=["audit"]) == alone
    assert are_distinct(alone["all"])
