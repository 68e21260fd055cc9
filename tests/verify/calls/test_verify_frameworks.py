"""verify() on each framework's arrays and models. None of this needs a lock."""

import itertools

import numpy as np
import pytest
from support import flowing, needs, refuses

import detsdk

SAME_STATE = "The runs agree when they start from the same random state."


def assert_each_tells_one_from_two(makers):
    """Each maker turns a number into an output that holds it."""
    for name, make in makers.items():
        assert detsdk.verify(make, 1), name
        numbers = itertools.count(1)
        report = detsdk.verify(lambda: make(next(numbers)))  # noqa: B023
        assert report.checks[0].status == "different", name


def first_difference(a, b):
    outputs = itertools.cycle([a, b])
    return detsdk.verify(lambda: next(outputs), reseed=True).checks[0].differences[0]


@needs("torch")
@pytest.mark.filterwarnings("ignore")  # torch calls half of these experimental
def test_torch_tensors():
    import torch

    def matrix(n):
        return torch.tensor([[0.0, n], [3, 0]])

    dtypes = ["bfloat16", "float16", "float8_e4m3fn", "complex32", "complex64", "int64", "uint16"]
    assert_each_tells_one_from_two(
        {
            **{name: lambda n, name=name: matrix(n).to(getattr(torch, name)) for name in dtypes},
            "bool": lambda n: matrix(n) > 1,
            "scalar": lambda n: torch.tensor(n, dtype=torch.bfloat16),
            "transposed": lambda n: matrix(n).bfloat16().T,
            "expanded": lambda n: matrix(n).expand(3, 2, 2),
            "conjugate": lambda n: (matrix(n) * 1j).conj(),
            "empty": lambda n: torch.empty(0, n, dtype=torch.bfloat16),
            "in a graph": lambda n: matrix(n).requires_grad_() * 2,
            "coo": lambda n: matrix(n).to_sparse(),
            "csr": lambda n: matrix(n).to_sparse_csr(),
            "bsc": lambda n: matrix(n).to_sparse_bsc((1, 1)),
            "nested": lambda n: torch.nested.nested_tensor([matrix(n)[0], torch.ones(3)]),
            "mkldnn": lambda n: matrix(n).to_mkldnn(),
            "quantized": lambda n: torch.quantize_per_tensor(matrix(n), 0.5, 0, torch.qint8),
            "named tuple": lambda n: matrix(n).max(1),
        }
    )
    one = torch.ones(2, dtype=torch.bfloat16)
    found = first_difference(one, one + torch.tensor([0, 2**-7], dtype=torch.bfloat16))
    assert (found.index, found.max_abs, found.max_ulp, found.status) == ((1,), 2**-7, 1, "rounding")
    assert first_difference(one * 0, one * -0.0).differing == 2
    assert first_difference(one, one.view(torch.int16)).what == "dtype"
    buffer = torch.zeros(3, dtype=torch.bfloat16)
    assert not detsdk.verify(lambda: buffer.add_(1))
    with refuses(r"torch.Tensor at output\[0\].*meta device"):
        detsdk.verify(lambda: [torch.empty(2, device="meta")])


@needs("torch")
def test_torch_layers_in_training_mode_are_named():
    import torch

    layers = {
        "dense": torch.nn.Linear(8, 64),
        "noise": torch.nn.Dropout(),
        "off": torch.nn.Dropout(),
    }
    model = torch.nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    model.off.eval()
    x, state = torch.ones(4, 8), torch.get_rng_state()
    for function in model, model.forward, lambda x: model(x):
        report = detsdk.verify(function, x)
        assert report.checks[0].training_layers == ("noise (Dropout)",)
        assert f"{SAME_STATE} Left in training mode: noise (Dropout)." in flowing(report)
    assert torch.equal(torch.get_rng_state(), state)
    assert detsdk.verify(model, x, reseed=True)
    head = torch.nn.Dropout()
    both = detsdk.verify(lambda: head(model(x))).checks[0].training_layers
    assert sorted(both) == ["noise (Dropout)", "the model (Dropout)"]
    assert detsdk.verify(model.eval(), x)


@needs("torch", "transformers")
def test_transformers_outputs_with_their_cache():
    import torch
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=128, vocab_size=16)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.tensor([[1, 2, 3]])
    report = detsdk.verify(model, tokens)
    assert "transformer.drop (Dropout)" in report.checks[0].training_layers
    places = [difference.output for difference in report.checks[0].differences]
    assert "output['logits']" in places
    assert "output['cache'].layers[0].keys" in places
    assert detsdk.verify(model.eval(), tokens)


@pytest.mark.old_tensorflow
@needs("tensorflow")
def test_tensorflow_tensors_and_random_ops():
    import tensorflow as tf

    def matrix(n):
        return tf.constant([[0.0, n], [3, 0]])

    assert_each_tells_one_from_two(
        {
            "bfloat16": lambda n: tf.cast(matrix(n), tf.bfloat16),
            "complex": lambda n: tf.complex(matrix(n), matrix(n)),
            "scalar": lambda n: tf.constant(n),
            "strings": lambda n: tf.strings.as_string(matrix(n)),
            "string": lambda n: tf.constant(str(n)),
            "empty": lambda n: tf.zeros((0, n)),
            "variable": lambda n: tf.Variable(matrix(n)),
            "sparse": lambda n: tf.sparse.from_dense(matrix(n)),
            "ragged": lambda n: tf.ragged.constant([[n], [1, 2]]),
            "slices": lambda n: tf.IndexedSlices(matrix(n), tf.constant([0, 5])),
        }
    )
    found = first_difference(*(tf.constant([1, n], tf.bfloat16) for n in (1, 1 + 2**-7)))
    assert (found.max_abs, found.max_ulp) == (2**-7, 1)
    variable = tf.Variable(1.0)
    assert detsdk.verify(lambda v: v.assign_add(1.0), variable)
    assert not detsdk.verify(lambda: variable.assign_add(1.0))
    text = flowing(detsdk.verify(lambda: tf.random.normal((4,))))
    assert SAME_STATE in text
    assert "restarted TensorFlow's random ops" in text
    assert tf.compat.v1.get_seed(None) == (None, None)  # the borrowed seed was given back
    with refuses("resource or variant"):
        detsdk.verify(lambda: variable.handle)


@pytest.mark.old_tensorflow
@needs("keras", "tensorflow")
def test_keras_layers_in_training_mode_are_named():
    import keras

    layers = [keras.Input((8,)), keras.layers.Dense(64), keras.layers.Dropout(0.5, name="noise")]
    model, x = keras.Sequential(layers), np.ones((4, 8), "float32")
    assert detsdk.verify(model, x)
    assert detsdk.verify(lambda: model.weights)
    report = detsdk.verify(model, x, kwargs={"training": True})
    assert report.checks[0].training_layers == ("noise (Dropout)",)
    assert detsdk.verify(model, x, kwargs={"training": True}, reseed=True)
    assert "call" not in vars(layers[2])


@needs("jax")
def test_jax_arrays():
    import jax
    import jax.numpy as jnp
    from jax.experimental import sparse

    assert_each_tells_one_from_two(
        {
            "bfloat16": lambda n: jnp.full((2, 3), n, jnp.bfloat16).T,
            "complex": lambda n: jnp.array([n * 1j]),
            "empty": lambda n: jnp.zeros((0, n)),
            "key": jax.random.key,
            "sparse": lambda n: sparse.BCOO.fromdense(jnp.array([0.0, n])),
        }
    )


@needs("mxnet")
def test_mxnet_arrays_and_training_mode():
    import mxnet as mx

    def matrix(n):
        return mx.nd.array([[0, n], [3, 0]])

    assert_each_tells_one_from_two(
        {
            "float16": lambda n: matrix(n).astype("float16").T,
            "csr": lambda n: matrix(n).tostype("csr"),
            "row sparse": lambda n: matrix(n).tostype("row_sparse"),
            "numpy API": lambda n: mx.np.array([n]),
            "empty": mx.util.use_np_shape(lambda n: mx.np.zeros((0, n))),
        }
    )
    bfloat16 = np.dtype([("bfloat16", "uint16")])
    found = first_difference(*(mx.nd.amp_cast(matrix(n), dtype=bfloat16) for n in (1, 1 + 2**-7)))
    assert (found.output, found.max_abs, found.max_ulp) == ("output", 2**-7, 1)
    x = mx.nd.ones((4, 8))
    assert detsdk.verify(lambda y: mx.nd.elemwise_add(y, y, out=y), x)
    assert x.sum() == 32
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Dense(64), mx.gluon.nn.Dropout(0.5, prefix="noise_"))
    net.initialize()
    net.hybridize()
    assert detsdk.verify(net, x)
    with mx.autograd.train_mode():
        assert detsdk.verify(net, x).checks[0].training_layers == ("noise (Dropout)",)
        assert detsdk.verify(net, x, reseed=True)


@needs("scipy", "cv2", "onnxruntime")
def test_other_libraries_arrays():
    import cv2
    import onnxruntime
    import scipy.sparse

    assert_each_tells_one_from_two(
        {
            "csr": lambda n: scipy.sparse.csr_matrix([[0, n]]),
            "UMat": lambda n: cv2.UMat(np.full((2, 2), n, "uint8")),
            "OrtValue": lambda n: onnxruntime.OrtValue.ortvalue_from_numpy(np.full(2, n)),
        }
    )
    assert SAME_STATE in flowing(detsdk.verify(lambda: cv2.randn(np.zeros(4), 0, 1)))
