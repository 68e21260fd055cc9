"""A row has the same bits alone, in any batch and at any position."""

import copy
import pickle
import random
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import call, fresh, needs, refuses, warns

import detsdk
from detsdk import batch_invariant

WEIGHTS = np.random.default_rng(0).standard_normal((301, 7)).astype("float32")
ROWS = np.random.default_rng(1).standard_normal((33, 301)).astype("float32")
Pair = namedtuple("Pair", "scores labels")


def linear(x):
    return x @ WEIGHTS


def as_numpy(value):
    return value.asnumpy() if hasattr(value, "asnumpy") else np.asarray(value)


def varying_rows(run, rows=ROWS, sizes=range(1, 34)):
    """How many rows have more than one result, over batches of each size in a new order."""
    seen, shuffler = {}, random.Random(0)
    for size in sizes:
        chosen = shuffler.sample(range(len(rows)), size)
        output = as_numpy(run(rows[chosen]))
        assert len(output) == size
        for row, result in zip(chosen, output):
            seen.setdefault(row, set()).add(result.tobytes())
    return sum(len(results) > 1 for results in seen.values())


def fixes(model, convert=lambda x: x, pick=lambda y: y):
    wrapped = batch_invariant(model)
    assert varying_rows(lambda x: pick(wrapped(convert(x)))) == 0
    np.testing.assert_allclose(as_numpy(pick(wrapped(convert(ROWS)))), linear(ROWS), atol=1e-3)
    return wrapped


def by_position(x):
    """As a kernel does whose last rows take a scalar path."""
    y = x * np.float32(1.1)
    y[3:] = np.nextafter(y[3:], np.float32(9))
    return y


def test_numpy():
    assert varying_rows(linear) > 0
    fixes(linear)


def test_tiles_are_kept_where_they_are_enough():
    sizes = []
    wrapped = batch_invariant(lambda x: sizes.append(len(x)) or x * 2, tile=4)
    assert wrapped.tile is None
    wrapped(ROWS[:1])
    wrapped(ROWS[:4])
    wrapped(ROWS[:4])
    sizes.clear()
    assert np.array_equal(wrapped(ROWS[:9]), ROWS[:9] * 2)
    assert (wrapped.tile, sizes) == (4, [4, 4, 4])


@pytest.mark.parametrize("first", [ROWS[:1], np.zeros_like(ROWS[:1]), ROWS])
def test_it_falls_back_to_single_rows_whatever_comes_first(first):
    def model(x):
        return by_position(x) * (x != 0)

    assert varying_rows(model) > 0
    wrapped = batch_invariant(model)
    wrapped(first)
    assert wrapped.tile == 1
    assert varying_rows(wrapped) == 0


@pytest.mark.parametrize("size", [1, 8])
def test_a_fault_that_only_later_rows_show_is_noticed(size, monkeypatch):
    monkeypatch.setattr("detsdk._random.lock_state.already_warned", set())
    wrapped = batch_invariant(lambda x: by_position(x) if x.max() > 99 else x * np.float32(1.1))
    wrapped(ROWS)
    assert wrapped.tile == 8
    with warns("single rows from now on"):
        found = wrapped(ROWS[:size] * 1000)
    assert np.array_equal(found, ROWS[:size] * 1000 * np.float32(1.1))


def test_labels_alone_cannot_be_checked_so_they_get_single_rows():
    wrapped = batch_invariant(lambda x: linear(x).argmax(1))
    assert wrapped(ROWS).tolist() == [linear(row[None]).argmax() for row in ROWS]
    assert wrapped.tile == 1


@pytest.mark.slow
@given(st.integers(0, 12), st.integers(1, 5), st.sampled_from([0, 1, -1]))
def test_any_size_tile_and_axis_gives_the_plain_result(size, tile, axis):
    x = np.moveaxis(np.arange(size * 6.0).reshape(size, 2, 3), 0, axis)
    wrapped = batch_invariant(
        lambda x: {"y": np.moveaxis(x, axis, 1) + 1}, tile=tile, batch_axis=axis
    )
    assert np.array_equal(wrapped(x)["y"], np.moveaxis(x, axis, 1) + 1)


def test_the_structure_of_inputs_and_outputs_is_kept():
    def model(weights, inputs, *, scale):
        scores = inputs["x"] * weights[0] * scale
        return Pair(scores, [f"{each:.2f}" for each in scores[:, 0]]), None, "v1", weights[0]

    weights, inputs = ROWS.copy(), {"x": ROWS.copy()}
    found = batch_invariant(model, batch_axis={1: 0})(weights, inputs, scale=2.0)
    expected = model(weights, inputs, scale=2.0)
    assert np.array_equal(found[0].scores, expected[0].scores)
    assert (found[0].labels, found[1:3]) == (expected[0].labels, (None, "v1"))
    assert np.array_equal(found[3], weights[0])


def test_texts_squeezed_rows_reused_buffers_and_changed_inputs():
    assert batch_invariant(lambda texts: [len(t) / 2 for t in texts])(["a", "bb"]) == [0.5, 1.0]
    assert batch_invariant(lambda x: (x * 2).squeeze(), tile=1)(ROWS[:3]).shape == (3, 301)
    buffer, given = np.empty_like(ROWS), ROWS.copy()
    assert np.array_equal(batch_invariant(lambda x: np.negative(x, buffer[: len(x)]))(ROWS), -ROWS)
    assert np.array_equal(batch_invariant(lambda x: np.negative(x, x))(given), -ROWS)
    assert np.array_equal(given, ROWS)


@pytest.mark.parametrize("size", [1, 8])
def test_a_model_of_fixed_batch_size(size):
    wrapped = batch_invariant(lambda x: x.reshape(size, 301) * 2)
    assert np.array_equal(wrapped(ROWS), ROWS * 2)
    assert wrapped.tile == size


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x - x.mean(0), "depends on the other rows by more than rounding"),
        (lambda x: x / len(x), "depends on the other rows by more than rounding"),
        (lambda x: x + np.random.default_rng().random(), "other results for the same input"),
        (lambda x: (x * 99).astype(int).cumsum(0), "by more than rounding"),
        (lambda x: x.sum(), "No output has exactly one row"),
        (lambda x: (x, len(x)), "for the batch as a whole"),
        (lambda x: (x, x.mean()), "for the batch as a whole"),
        (lambda x: (x, object()), "returns one object, which has no rows"),
        (lambda x: by_position(x.reshape(8, 301)), "takes only 8 rows"),
    ],
)
def test_what_cannot_be_made_invariant_is_refused(model, message):
    with refuses(message):
        batch_invariant(model)(ROWS[:1])


def test_mixed_rows_can_be_computed_as_if_alone():
    assert not batch_invariant(lambda x: x - x.mean(0), tile=1)(ROWS).any()


def divided(x, divisors):
    return np.stack([row / divisor for row, divisor in zip(x, divisors)])


@pytest.mark.parametrize("tile", [1, 8])
def test_an_argument_that_is_cut_wrongly_never_gives_a_wrong_result(tile):
    x, divisors, fix = ROWS[:16], [1.0] * 8 + [2.0] * 8, r"batch_axis=\{0: 0"
    wrapped = batch_invariant(divided, tile=tile)
    wrapped(x, [1.0] * 16)
    with refuses(fix):
        wrapped(x, divisors)
    named = batch_invariant(divided, tile=tile, batch_axis={0: 0, 1: 0})
    assert np.array_equal(named(x, divisors), divided(x, divisors))
    square, shared = ROWS[:3, :3], np.array([1, 2, 3], "float32")
    with refuses(fix):
        batch_invariant(np.multiply, tile=tile)(square, shared)
    with refuses("batch_axis="):
        batch_invariant(lambda x, others: x @ others.T, tile=tile)(square, square + 1)
    named = batch_invariant(np.multiply, tile=tile, batch_axis={0: 0})
    assert np.array_equal(named(square, shared), square * shared)


def test_an_option_may_have_the_batchs_length():
    wrapped = batch_invariant(lambda x, sizes: x * len(sizes))
    assert np.array_equal(wrapped(ROWS[:2], (224, 224)), ROWS[:2] * 2)


def test_nested_and_empty_lists():
    wrapped = batch_invariant(lambda x: linear(np.array(x, "float32").reshape(-1, 301)))
    assert varying_rows(lambda x: wrapped(x.tolist()), sizes=[1, 2, 9, 33]) == 0
    assert wrapped([]).shape == (0, 7)


def test_mixing_that_one_row_cannot_show_is_refused_from_the_first_batch_on():
    wrapped, x = batch_invariant(lambda x: x / x.max()), np.array([[1, 2, 3], [5, 9, 25]], "uint8")
    wrapped(x[:1])
    for _ in range(4):
        with refuses("depends on the other rows"):
            wrapped(x)


@needs("torch")
def test_a_float64_model_is_not_allowed_float32s_rounding():
    import torch

    layer, x = torch.nn.Linear(301, 7).double().eval(), torch.from_numpy(ROWS).double()
    assert varying_rows(batch_invariant(layer, tile=8), x, sizes=[1, 9]) == 0
    with refuses("depends on the other rows"):
        batch_invariant(lambda x: layer(x) + 1e-6 * layer(x).mean(0), tile=8)(x)


@pytest.mark.parametrize("returned", [np.float32, np.float64, np.ndarray.tolist])
def test_texts_that_the_model_pads_to_the_longest_get_single_rows(returned):
    def encode(texts):
        lengths = np.array([len(each) for each in texts], "float32")
        return returned(lengths / lengths.max() / 7 * lengths.max())

    wrapped = batch_invariant(encode)
    wrapped(["hello"])
    assert wrapped.tile == 1


def test_bad_input():
    for options, message in ({"tile": 0}, "tile must be"), ({"tiles": 2}, "Did you mean 'tile'"):
        with refuses(message):
            batch_invariant(linear, **options)
    with refuses("needs a model"):
        batch_invariant("model.onnx")
    with refuses(r"No argument has rows along batch_axis \(0 is of type set\)"):
        batch_invariant(linear)({1.0})
    with refuses(r"A named argument has no rows along batch_axis \(1 is of type tuple\)"):
        batch_invariant(np.multiply, batch_axis={0: 0, 1: 0})(ROWS[:2, 0], (1, 2))
    with refuses("33 in argument 0 and 301 in argument 1"):
        batch_invariant(np.matmul)(ROWS, WEIGHTS)
    with refuses("differ in shape"):
        batch_invariant(lambda x: x[:, : int(x[0, 0])], tile=1)(np.array([[1.0, 0], [2, 0]]))
    with pytest.raises(ZeroDivisionError):
        batch_invariant(lambda x: 1 / 0)(ROWS)


def test_padding_to_several_lengths_gives_a_warning(monkeypatch):
    monkeypatch.setattr("detsdk._random.lock_state.already_warned", set())
    wrapped = batch_invariant(lambda tokens: tokens.sum(1) / 2)
    wrapped(np.ones((1, 5), int))
    with warns("Pad to one length"):
        wrapped(np.ones((2, 7), int))


class Estimator:
    classes = ("a", "b")

    def fit(self):
        return self

    def predict(self, x):
        return by_position(x)


def test_the_models_own_methods_stay_invariant_and_it_can_be_copied():
    wrapped = batch_invariant(Estimator()).fit()
    assert wrapped.classes == ("a", "b")
    wrapped.classes = ("c",)
    assert wrapped.__wrapped__.classes == ("c",)
    for each in wrapped, pickle.loads(pickle.dumps(wrapped)), copy.deepcopy(wrapped):
        assert varying_rows(each.predict) == 0


def test_verify_finds_it_identical():
    options = {"checks": ["rows", "batch-size"], "bitwise": True}
    assert not detsdk.verify(by_position, ROWS, **options)
    assert detsdk.verify(batch_invariant(by_position), ROWS, **options)


def odd_widths(threads):
    detsdk.lock(0, threads=threads, skip=["audit"])
    import torch
    from torch import nn

    encoder = [nn.TransformerEncoderLayer(43, 1, 301, batch_first=True) for _ in range(2)]
    models = {
        "Linear(301, 7)": nn.Linear(301, 7),
        "Linear(301, 1)": nn.Linear(301, 1),
        "silu": nn.SiLU(),
        "transformer": nn.Sequential(nn.Unflatten(1, (7, 43)), *encoder),
    }
    found = {}
    for name, model in models.items():
        for tile in None, 8:
            wrapped, rows = batch_invariant(model, tile=tile).eval(), torch.from_numpy(ROWS)
            with torch.no_grad():
                found[f"{name}, {tile}"] = varying_rows(model, rows), varying_rows(wrapped, rows)
                torch.testing.assert_close(wrapped(rows), model(rows), rtol=1e-4, atol=1e-5)
    return found


@needs("torch")
@pytest.mark.parametrize("threads", [1, 3])
def test_torch_layers_of_odd_width(threads):
    found = call(odd_widths, threads=threads)
    assert any(plain for plain, _ in found.values())
    assert [name for name, (_, wrapped) in found.items() if wrapped] == []


@needs("torch")
@pytest.mark.parametrize("tile", [None, 1, 8])
def test_torch_refuses_training_mode_and_ignores_the_order_of_memory(tile):
    import torch

    model = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.BatchNorm2d(5))
    wrapped, x = batch_invariant(model, tile=tile), torch.randn(4, 3, 9, 9)
    with refuses(r"1 \(BatchNorm2d\) is in training mode"):
        wrapped(x)
    assert model[1].num_batches_tracked == 0
    output = wrapped.eval()(x)
    assert output.requires_grad == (tile is None)
    assert torch.equal(output, wrapped.forward(x.contiguous(memory_format=torch.channels_last)))
    by_position = torch.nn.TransformerEncoderLayer(9, 1).eval()  # its rows are on axis 1
    if tile != 1:
        with refuses("pass batch_axis="):
            batch_invariant(by_position, tile=tile)(x[0])
    assert batch_invariant(by_position, tile=tile, batch_axis=1)(x[0]).shape == (3, 9, 9)


@pytest.mark.old_tensorflow
@needs("tensorflow", "keras")
@fresh
def test_keras_and_tensorflow():
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.Input((301,)), keras.layers.Dense(7, use_bias=False)])
    model.set_weights([WEIGHTS])
    wrapped = fixes(model)
    assert varying_rows(lambda x: wrapped.predict(x, verbose=0), sizes=[1, 9]) == 0
    fixes(tf.function(lambda x: tf.matmul(x, WEIGHTS)), tf.constant)


@needs("jax")
@fresh
def test_jax():
    import jax

    fixes(jax.jit(linear), jax.numpy.asarray)


@needs("onnx", "onnxruntime", "cv2")
@fresh
def test_onnx_runtime_and_opencv():
    import cv2
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper, save

    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", w])
        for n, w in (("x", 301), ("y", 7))
    )
    node, weights = (
        helper.make_node("Gemm", ["x", "w"], ["y"]),
        numpy_helper.from_array(WEIGHTS, "w"),
    )
    graph = helper.make_graph([node], "linear", [x], [y], [weights])
    save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]),
        "m.onnx",
    )
    session = fixes(onnxruntime.InferenceSession("m.onnx"), pick=lambda outputs: outputs["y"])
    assert varying_rows(lambda x: session.run(["y"], {"x": x})[0]) == 0
    net = fixes(cv2.dnn.readNet("m.onnx"), pick=lambda outputs: next(iter(outputs.values())))
    [expected] = net(ROWS).values()
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda row: next(iter(net(row[None]).values())), np.tile(ROWS, (9, 1)))
        assert np.array_equal(np.concatenate(list(found)), np.tile(expected, (9, 1)))
    with refuses("call the wrapper itself"):
        net.forward()


@needs("sklearn")
@fresh
def test_scikit_learn():
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import get_scorer

    labels = np.arange(33) % 2
    wrapped = batch_invariant(LogisticRegression()).fit(ROWS, labels)
    assert varying_rows(wrapped.predict_proba) == 0
    assert get_scorer("roc_auc")(wrapped, ROWS, labels) == 1


@needs("torch", "transformers")
@fresh
def test_generated_texts_that_end_at_different_steps():
    detsdk.lock(0, skip=["audit"])
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 9, "n_embd": 8, "n_layer": 1, "n_head": 1, "initializer_range": 1.0}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    prompts = torch.randint(2, 9, (6, 3))
    options = {"max_new_tokens": 5, "pad_token_id": 1, "attention_mask": torch.ones_like(prompts)}
    options["eos_token_id"] = int(model.generate(prompts, **options)[0, 3])
    expected = model.generate(prompts, **options)
    assert expected[0, -1] == 1
    assert expected.shape[1] > 4
    for tile in None, 1, 8:
        assert torch.equal(batch_invariant(model, tile=tile).generate(prompts, **options), expected)


@needs("mxnet")
@fresh
def test_mxnet():
    import mxnet as mx

    layer = mx.gluon.nn.Dense(7, use_bias=False, in_units=301)
    layer.initialize(mx.init.Constant(mx.nd.array(WEIGHTS.T)))
    fixes(layer, mx.nd.array)
