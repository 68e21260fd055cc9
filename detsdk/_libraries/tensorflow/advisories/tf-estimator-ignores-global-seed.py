"""The graph that an Estimator trains must have a seed once the global one is set."""

import tensorflow as tf

v1 = tf.compat.v1
seeds = []


def model_fn(features: object, labels: object, mode: str) -> object:
    seeds.append(v1.get_default_graph().seed)
    step = v1.assign_add(v1.train.get_global_step(), 1)
    return tf.estimator.EstimatorSpec(mode, loss=tf.zeros(()), train_op=step)


v1.set_random_seed(1)
tf.estimator.Estimator(model_fn).train(lambda: (tf.zeros(1), None), steps=1)
print("BAD" if seeds[0] is None else "OK", "after seed 1, its graph has the seed", seeds[0])
