"""Real values of each library, on which the contract test tries its capabilities."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

VALUES = np.arange(6, dtype="float32").reshape(3, 2)


class Sample(NamedTuple):
    """Each field is a function of the library's module."""

    #: A number from the global generator.
    draw: Any = None
    #: A generator object, and a function that draws a number from it.
    generator: Any = None
    #: One of its values that holds VALUES, or its first column.
    array: Any = None
    #: A model of two inputs, and a function that trains it for one step.
    model: Any = None
    #: Whether the library knows of a model's layers.
    has_layers: bool = True
    #: A compiled function.
    compiled: Any = None


def _pair(generator, draw):
    return generator, lambda: draw(generator)


def _torch_model(torch):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return model, lambda: (model(torch.ones(2)).sum().backward(), optimizer.step())


def _keras_model(keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    return model, lambda: model.train_on_batch(VALUES, VALUES[:, :1])


def _tensorflow_model(tf):
    model = tf.Module()
    model.weight, model.bias = tf.Variable([1.0, 2.0]), tf.Variable(0.0)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(VALUES * model.weight + model.bias)
        for gradient, each in zip(tape.gradient(loss, model.variables), model.variables):
            each.assign_sub(gradient)

    return model, step


def _mxnet_model(mx):
    model = mx.gluon.nn.Dense(1, in_units=2)
    model.initialize()
    trainer = mx.gluon.Trainer(model.collect_params(), "sgd")

    def step():
        with mx.autograd.record():
            loss = model(mx.nd.array(VALUES))
        loss.backward()
        trainer.step(1)

    return model, step


def _cache(cache_utils):
    cache = cache_utils.DynamicCache()
    keys = import_module("torch").tensor(VALUES)[None, None]
    cache.update(keys, keys, 0)
    return cache


def _numba_draw(numba):
    return numba.njit(lambda: np.random.rand())()


_KERAS = Sample(
    draw=lambda keras: float(np.array(keras.initializers.RandomNormal()((1,)))[0]),
    array=lambda keras: keras.Variable(VALUES) if hasattr(keras, "Variable") else VALUES,
    model=_keras_model,
)
SAMPLES = {
    "python": Sample(
        draw=lambda random: random.random(),
        generator=lambda random: _pair(random.Random(5), lambda each: each.random()),
    ),
    "numpy": Sample(
        draw=lambda np: np.random.rand(),
        generator=lambda np: _pair(np.random.default_rng(5), lambda each: each.random()),
        array=lambda np: VALUES.copy(),
    ),
    "cupy": Sample(
        draw=lambda cupy: float(cupy.random.rand()),
        generator=lambda cupy: _pair(
            cupy.random.default_rng(5), lambda each: each.random(1).tolist()
        ),
        array=lambda cupy: cupy.array(VALUES),
    ),
    "keras": _KERAS,
    "tf_keras": _KERAS,
    "torch": Sample(
        draw=lambda torch: torch.rand(()).item(),
        generator=lambda torch: _pair(
            torch.Generator(), lambda each: torch.rand((), generator=each).item()
        ),
        array=lambda torch: torch.tensor(VALUES),
        model=_torch_model,
    ),
    "tensorflow": Sample(
        draw=lambda tf: float(tf.random.uniform(())),
        generator=lambda tf: _pair(
            tf.random.Generator.from_seed(5), lambda each: float(each.uniform(()))
        ),
        array=lambda tf: tf.constant(VALUES),
        model=_tensorflow_model,
        has_layers=False,
        compiled=lambda tf: tf.function(abs),
    ),
    "mxnet": Sample(
        draw=lambda mx: float(mx.nd.random.uniform().asscalar()),
        array=lambda mx: mx.nd.array(VALUES),
        model=_mxnet_model,
    ),
    "jax": Sample(
        array=lambda jax: jax.numpy.array(VALUES),
        model=lambda jax: ({"weight": jax.numpy.ones(2)}, None),
        compiled=lambda jax: jax.jit(lambda x: x),
    ),
    "onnxruntime": Sample(array=lambda ort: ort.OrtValue.ortvalue_from_numpy(VALUES.copy())),
    "opencv": Sample(
        draw=lambda cv2: float(cv2.randu(np.zeros((1, 1)), 0, 1)[0, 0]),
        array=lambda cv2: cv2.UMat(VALUES),
    ),
    "numba": Sample(draw=_numba_draw, compiled=lambda numba: numba.njit(lambda: 0)),
    "polars": Sample(
        draw=lambda pl: pl.Series(range(10**5)).sample(2).to_list(),
        array=lambda pl: pl.Series(VALUES[:, 0]),
    ),
    "scipy": Sample(array=lambda sparse: sparse.csr_matrix(VALUES)),
    "pandas": Sample(array=lambda pd: pd.DataFrame(VALUES)),
    "transformers": Sample(array=_cache),
    "dice": Sample(
        draw=lambda dice: dice.shared.roll(),
        generator=lambda dice: _pair(dice.Die(5), lambda each: each.roll()),
        array=lambda dice: dice.Rolls(VALUES),
    ),
}
