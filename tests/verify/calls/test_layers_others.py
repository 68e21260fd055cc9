"""The first wrong layer in Keras, TensorFlow, JAX and MXNet, and against ONNX Runtime."""

import numpy as np
import pytest
from support import fresh, needs

import detsdk


def wrong(fn, x, reference):
    report = detsdk.verify(fn, x, reference=reference)
    assert not report.ok, report
    assert report.divergence, report
    return report.divergence.layer, report.divergence.reference_layer


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def session(nodes, shape, **weights):
    import onnxruntime as ort
    from onnx import helper, numpy_helper

    graph = helper.make_graph(
        [helper.make_node(kind, i.split(), [o], name=o, **more) for kind, i, o, more in nodes],
        "test",
        [helper.make_tensor_value_info("x", 1, shape)],
        [helper.make_tensor_value_info(nodes[-1][2], 1, None)],
        [numpy_helper.from_array(each, name) for name, each in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return ort.InferenceSession(model.SerializeToString())


def keras_model(dtype="float32", factor=1.0):
    import keras

    layers, options = keras.layers, {"dtype": dtype}
    x = keras.Input((8, 8, 3))
    y = layers.Conv2D(4, 3, activation="relu", name="first", **options)(x)
    y = layers.Conv2D(4, 1, name="second", **options)(y) + y
    y = layers.Dense(3, name="head", **options)(layers.Flatten(**options)(y))
    model = keras.Model(x, y)
    weights = [draw(*each.shape) / 3 for each in model.get_weights()]
    model.set_weights([each * (factor if n == 2 else 1) for n, each in enumerate(weights)])
    return model


@needs("keras", "tensorflow")
@pytest.mark.old_tensorflow
@fresh
def test_keras_layers_and_tensorflow_operations():
    import tensorflow as tf

    model, x, second = keras_model(), draw(2, 8, 8, 3), "second (Conv2D)"
    assert wrong(keras_model(factor=1.01), x, model) == (second, second)
    assert wrong(keras_model(factor=1.01).predict_on_batch, x, model)[0] == second
    assert detsdk.verify(keras_model("mixed_bfloat16"), x, reference=model)
    assert wrong(keras_model("mixed_bfloat16", 1.08), x, model)[0] == second
    assert not tf.config.functions_run_eagerly()

    def network(activation):
        first, last = draw(3, 9), draw(9, 2)
        return tf.function(lambda x: tf.matmul(activation(tf.matmul(x, first)), last))

    assert wrong(network(tf.nn.elu), draw(5, 3), network(tf.nn.selu)) == ("Elu", "Selu")


@needs("keras", "tensorflow", "onnx", "onnxruntime")
@pytest.mark.extended
@fresh
def test_channels_last_against_channels_first():
    model, x = keras_model(), draw(2, 8, 8, 3)
    w1, b1, w2, b2, w3, b3 = model.get_weights()
    nodes = [
        ("Transpose", "x", "nchw", {"perm": [0, 3, 1, 2]}),
        ("Conv", "nchw w1 b1", "a", {}),
        ("Relu", "a", "b", {}),
        ("Conv", "b w2 b2", "c", {}),
        ("Add", "c b", "d", {}),
        ("Transpose", "d", "nhwc", {"perm": [0, 2, 3, 1]}),
        ("Flatten", "nhwc", "e", {}),
        ("Gemm", "e w3 b3", "y", {}),
    ]
    weights = {"w1": w1.transpose(3, 2, 0, 1), "b1": b1, "b2": b2, "w3": w3, "b3": b3}
    assert detsdk.verify(
        model, x, reference=session(nodes, x.shape, w2=w2.transpose(3, 2, 0, 1), **weights)
    )
    mixed_up = session(nodes, x.shape, w2=w2.transpose(2, 3, 0, 1), **weights)
    assert wrong(model, x, mixed_up) == ("second (Conv2D)", "c (Conv)")


@needs("jax", "onnx", "onnxruntime")
@fresh
def test_jax_primitives():
    import jax

    weights, x = {"w1": draw(16, 32) / 4, "w2": draw(32, 4) / 4}, draw(8, 16)

    def network(x, dtype="float32", slope=1.0):
        w1, w2 = (jax.numpy.asarray(each, dtype) for each in weights.values())
        hidden = jax.numpy.tanh(slope * (x.astype(dtype) @ w1))
        return hidden @ w2

    nodes = [("MatMul", "x w1", "a", {}), ("Tanh", "a", "b", {}), ("MatMul", "b w2", "y", {})]
    assert detsdk.verify(jax.jit(network), x, reference=session(nodes, x.shape, **weights))
    assert detsdk.verify(lambda x: network(x, "bfloat16"), x, reference=network)
    assert wrong(lambda x: network(x, "bfloat16", 1.05), x, network)[0].startswith("mul in network")

    def cancelling(x, dtype="float32"):  # each step is sound, and together they lose everything
        return (jax.numpy.asarray(x, dtype) * 0.3 + 64) - 64

    found = detsdk.verify(lambda x: cancelling(x, "bfloat16"), x / 4, reference=cancelling)
    assert "it adds up" in found.divergence.cause
    nodes[1] = ("Softsign", "a", "b", {})
    layer, node = wrong(jax.jit(network), x, session(nodes, x.shape, **weights))
    assert (layer.partition(",")[0], node) == ("tanh in network", "b (Softsign)")


@needs("mxnet")
@fresh
def test_gluon_blocks():
    import mxnet as mx

    def network(factor):
        net = mx.gluon.nn.HybridSequential()
        net.add(*(mx.gluon.nn.Dense(8, "tanh", in_units=8) for _ in range(3)))
        net.initialize()
        for number, layer in enumerate(net):
            layer.weight.set_data(draw(8, 8) / 3 * (factor if number == 1 else 1))
        net.hybridize()
        return net

    good, bad = network(1), network(1.01)
    layer, other = wrong(bad, mx.nd.array(draw(4, 8)), good)
    assert layer.startswith(bad[1].name)
    assert other.startswith(good[1].name)
    assert bad._active


@needs("tensorflow")
@pytest.mark.old_tensorflow
@fresh
def test_the_nodes_of_a_saved_model():
    import tempfile

    import tensorflow as tf

    def loaded(slope):
        module = tf.Module()
        module.w = tf.Variable(draw(4, 4) / 2)
        inner = tf.function(lambda x: tf.nn.leaky_relu(x @ module.w, slope, name="act"))

        def network(x):
            _, x = tf.while_loop(lambda n, _: n < 2, lambda n, x: (n + 1, tf.tanh(x)), (0, x))
            return tf.concat(tf.split(inner(x), 2, 1)[::-1], 1) @ module.w

        module.serve = tf.function(network, input_signature=[tf.TensorSpec([None, 4])])
        with tempfile.TemporaryDirectory() as folder:
            tf.saved_model.save(module, folder, module.serve)
            return tf.saved_model.load(folder)

    assert wrong(loaded(0.201), draw(5, 4), loaded(0.2)) == ("act (LeakyRelu)",) * 2


@needs("onnx", "onnxruntime")
@fresh
def test_a_mask_hides_no_fault_beside_it():
    def attention(factor):
        nodes = [
            ("MatMul", "x w", "scores", {}),
            ("Add", "scores mask", "masked", {}),
            ("Softmax", "masked", "y", {}),
        ]
        mask = np.triu(np.full((8, 8), -1e4, "float32"), 1)
        return session(nodes, (8, 8), w=draw(8, 8) * factor, mask=mask)

    assert wrong(attention(1.01), draw(8, 8), attention(1))[0] == "scores (MatMul)"


@needs("onnx", "onnxruntime")
@fresh
def test_int8_kernels_that_saturate():
    """They do so only on some CPUs, so the product in integers tells what to expect."""
    x, one = np.linspace(0, 255, 64 * 16, dtype="float32").reshape(64, 16).round(), np.float32(1)

    def check(weights, last="Relu"):
        nodes = [
            ("QuantizeLinear", "x one", "q", {}),
            ("MatMulInteger", "q w", "sums", {}),
            ("Cast", "sums", "product", {"to": 1}),
            (last, "product", "y", {}),
        ]
        copy = session(nodes, x.shape, w=weights.astype("int8"), one=np.array(one))
        nodes = [("MatMul", "x w", "product", {}), ("Relu", "product", "y", {})]
        model = session(nodes, x.shape, w=weights.astype("float32") + np.float32(0.01))
        saturates = not np.array_equal(abs(copy.run(None, {"x": x})[0]), x @ weights)
        report = detsdk.verify(copy, x, reference=model, checks=["backend"])
        assert ("reduce_range=True" in " ".join(report.notes)) == saturates
        return report, saturates

    mild, full = np.tile([70, 80, 90, 60], (16, 1)), np.tile([127, 126, 125, 127], (16, 1))
    assert check(mild)[0].ok
    assert check(mild, "Neg")[0].divergence.layer == "y (Neg)"
    report, saturates = check(full)
    assert report.ok != saturates
    assert not saturates or "saturate" in report.divergence.cause, report
