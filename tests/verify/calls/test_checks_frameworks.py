"""verify()'s checks on the real frameworks."""

import os

import numpy as np
import pytest
from support import call, cli, flowing, fresh, needs

import detsdk

ALL_RAN = ["rerun", "rows", "batch-size", "threads", "process", "backend", "precision"]


def check(name, fn, *args, **options):
    [result] = detsdk.verify(fn, *args, checks=name, **options).checks
    return result


def ran(report):
    print(report)
    assert report
    return [each.name for each in report.checks if each.status != "skipped"]


def cases(result):
    return {case.name.partition(" against")[0]: case.status for case in result.cases}


def rows_of_a_linear_layer():
    import torch

    rng = np.random.RandomState(0)
    row, weights = (torch.tensor(rng.randn(n, 258), dtype=torch.float32) for n in (1, 2))

    def linear(x):
        return torch.nn.functional.linear(x, weights)

    has_pattern = len(linear(row.repeat(28, 1)).unique(dim=0)) > 1
    result, strict = check("rows", linear, row), check("rows", linear, row, bitwise=True)
    return has_pattern, result.status, result.cases[0].pattern, result.ok, strict.ok


@needs("torch")
def test_incident_1_equal_rows_round_differently_without_the_lock():
    has_pattern, status, pattern, ok, is_ok_bitwise = call(rows_of_a_linear_layer)
    assert (ok, len(pattern), set(pattern) != {"A"}) == (True, 28, has_pattern)
    # Whether equal rows differ depends on the CPU, so each kind has its own right answer.
    assert (status, is_ok_bitwise) == (("rounding", False) if has_pattern else ("identical", True))


def torch_settings(torch):
    flags = torch.backends.mkldnn.enabled, torch._C._get_nnpack_enabled(), torch.is_grad_enabled()
    return flags, torch.get_num_threads(), torch.get_default_dtype(), torch.get_rng_state().tolist()


@pytest.mark.slow
@needs("torch")
@fresh
def test_a_torch_model_passes_and_is_left_as_it_was():
    detsdk.lock(1)
    import torch
    from torch import nn

    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, groups=8), nn.Flatten()
    model, x = nn.Sequential(*layers, nn.Linear(8 * 4 * 4, 5)), torch.randn(4, 3, 8, 8)
    model(x).sum().backward()

    def state():
        tensors = [*model.state_dict().values(), *(each.grad for each in model.parameters())]
        return [(t.data_ptr(), t.dtype, t.tolist()) for t in tensors], torch_settings(torch)

    before = state()
    training = detsdk.verify(model, x, checks=["rerun", "batch-size"])
    assert training.checks[1].status == "different"
    assert "They were put back" in flowing(training)
    model.eval()
    with torch.inference_mode():
        report = detsdk.verify(lambda x: model(x).float(), x, checks="all")
    assert ran(report) == ALL_RAN
    assert "skipped" not in cases(report.checks[5]).values(), str(report)
    assert list(cases(report.checks[5])) == ["oneDNN", "NNPACK", "torch.compile"]

    def interrupted(x):
        if x.dtype == torch.float64:
            raise KeyboardInterrupt
        return model(x)

    with pytest.raises(KeyboardInterrupt):
        check("precision", interrupted, x)
    assert state() == before


@needs("torch")
@fresh
def test_incident_4_nnpack_is_forced_and_a_fault_in_it_is_found():
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # so the compiler falls back, silently
    import torch

    model, x = torch.nn.Conv2d(32, 32, 3, padding=1), torch.randn(1, 32, 16, 16)
    result = check("backend", model, x)
    assert (cases(result)["NNPACK"], cases(result)["torch.compile"]) == ("rounding", "skipped")
    assert set(cases(check("backend", torch.relu, x)).values()) == {"skipped"}
    real = torch._nnpack_spatial_convolution
    torch._nnpack_spatial_convolution = lambda x, w, *rest: real(x, w.flip(0), *rest)
    result = check("backend", model, x)
    assert (result.status, result.sides) == ("different", ("native", "NNPACK"))


@needs("torch")
@fresh
def test_torchs_precision_and_a_compiled_model_of_the_users():
    import torch

    logits = torch.full((65536, 2), -17.0)
    logits[0] = 0
    assert check("precision", lambda x: x.log_softmax(0), logits).status == "different"
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 8))
    x = torch.randn(4, 64)
    half = check(
        "precision",
        lambda x: model.bfloat16()(x).float() if x.itemsize < 8 else model(x),
        x.bfloat16(),
    )
    assert half.status == "rounding"
    model.float()
    faulty = torch.compile(model, backend=lambda graph, _: lambda *xs: [y + 1 for y in graph(*xs)])
    assert cases(check("backend", faulty, x))["torch.compile"] == "different"


@needs("torch")
@fresh
def test_no_false_alarm_and_no_leftover_on_ordinary_torch_models():
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    import torch
    from torch import nn

    x = torch.randn(4, 6, 16)
    checks = [name for name in ALL_RAN if name != "process"]

    def passes(fn, *args, **options):
        report = detsdk.verify(fn, *args, checks=checks, **options)
        assert "different" not in [each.status for each in report.checks], str(report)
        assert cases(report.checks[4])["torch.compile"] == "skipped"
        return {each.name: each.status for each in report.checks}

    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2
    ).eval()
    padding = torch.arange(6) >= torch.tensor([[4], [6], [6], [5]])
    with torch.no_grad():
        passes(encoder, x, kwargs={"src_key_padding_mask": padding})
    state = torch.randn(1, 4, 8), torch.randn(1, 4, 8)
    assert passes(nn.LSTM(16, 8, batch_first=True), x, state)["batch-size"] != "skipped"
    linear = nn.utils.weight_norm(nn.Linear(16, 8))
    passes(torch.autocast("cpu")(lambda x: linear(x).float()), x)
    assert passes(linear, x)["precision"] == "rounding"
    assert linear.weight.dtype == torch.float32
    noise = passes(lambda x: x + torch.randn(16, generator=torch.Generator().manual_seed(0)), x)
    assert noise["precision"] == "skipped"
    assert not detsdk.verify(nn.BatchNorm1d(16), x[:, 0], checks=["rerun", "batch-size"])


@needs("jax", "keras", "torch")
@fresh
def test_keras_on_jax_survives_and_jaxs_weights_and_keys_raise_no_alarm():
    os.environ["KERAS_BACKEND"] = "jax"
    import jax

    model, x = keras_model(), np.random.RandomState(0).randn(5, 6).astype("float32")
    before = model.predict(x, verbose=0).tolist()
    assert detsdk.verify(model.predict, x, kwargs={"verbose": 0}, checks=["rows", "backend"])
    assert cases(check("backend", model, x))["jax.jit"] != "skipped"
    assert model.predict(x, verbose=0).tolist() == before
    w = jax.random.normal(jax.random.key(0), (6, 64), "bfloat16")
    half = check(
        "backend", lambda x: (jax.nn.gelu(x.astype(w.dtype) @ w) @ w.T).astype("float32"), x
    )
    assert half.ok
    masked = check(
        "precision", lambda x, k: x * jax.random.bernoulli(k, 0.5, x.shape), x, jax.random.key(0)
    )
    assert masked.status == "skipped"


@needs("jax")
@fresh
def test_the_jitted_product_of_jaxlib_0_10_2_is_different():
    import jax

    x = np.zeros((40_000, 3), np.float32)
    x[:, 1] = np.arange(len(x)) % 1000
    scale = 2 * np.eye(3, dtype=np.float32)
    norms = jax.vmap(lambda row: ((jax.numpy.asarray(scale) @ row) ** 2).sum())
    for fn in norms, jax.jit(norms), lambda x: np.asarray(jax.jit(norms)(x)):
        assert check("backend", fn, x).status == "different"
    weights = {"w": jax.numpy.ones((3, 4)) / 7, "b": jax.numpy.ones(4)}
    model = jax.jit(lambda weights, x: jax.numpy.tanh(x @ weights["w"] + weights["b"]))
    assert ran(detsdk.verify(model, weights, jax.numpy.asarray(x[:5]), checks="all")) == ALL_RAN
    assert not jax.config.jax_enable_x64


def keras_model():
    import keras

    layers = keras.layers.Dense(8, "tanh"), keras.layers.BatchNormalization(), keras.layers.Dense(2)
    return keras.Sequential([keras.Input((6,)), *layers])


@pytest.mark.old_tensorflow
@needs("tensorflow", "keras")
@fresh
def test_a_keras_model_and_tensorflows_backends():
    detsdk.lock(1)
    import tensorflow as tf

    model, x = keras_model(), np.random.randn(4, 6).astype("float32")
    report = detsdk.verify(model, x, checks=[name for name in ALL_RAN if name != "threads"])
    assert "skipped" not in [cases(report.checks[4])[name] for name in ("graph", "XLA")]
    assert report, str(report)
    before = [each.tolist() for each in model.get_weights()]
    detsdk.verify(model, x, kwargs={"training": True})
    assert [each.tolist() for each in model.get_weights()] == before

    mutex = __import__("threading").Lock()  # keeps it out of the slow child process

    def only_eager_is_right(x):
        return mutex and tf.square(x) + float(not tf.executing_eagerly())

    assert cases(check("backend", only_eager_is_right, x))["graph"] == "different"
    assert not tf.config.functions_run_eagerly()


@needs("tensorflow")
@fresh
def test_tensorflows_threads_change_in_a_new_process():
    import tensorflow as tf

    def count():
        return tf.config.threading.get_intra_op_parallelism_threads()

    [difference] = check("threads", count).differences
    assert (difference.first, difference.second) == ("1", "3")


def save_keras_models():
    model = keras_model()
    model.save("model.keras")
    model.export("saved", verbose=False)


@pytest.mark.slow
@needs("tensorflow", "keras")
def test_keras_files_and_saved_models_on_the_command_line():
    call(save_keras_models)
    assert "(3, 6)" in cli("verify", "model.keras", "--checks", "rows,batch-size,precision").stdout
    assert "(3, 6)" in cli("verify", "saved", "--checks", "rows,batch-size").stdout


@needs("torch")
def test_an_exported_torch_program_on_the_command_line():
    import torch

    batch = {0: torch.export.Dim("batch")}
    layer = torch.nn.Linear(6, 2)
    torch.export.save(
        torch.export.export(layer, (torch.ones(3, 6),), dynamic_shapes=[batch]), "m.pt2"
    )
    assert "(3, 6)" in cli("verify", "m.pt2", "--checks", "rows,batch-size,precision").stdout


@needs("mxnet")
@fresh
def test_incident_3_mxnets_softmax_and_its_fix():
    import mxnet as mx

    probe = mx.nd.full((65536, 2), -17)
    probe[0] = 0

    def statuses():
        along_0 = lambda x: mx.nd.log_softmax(x, axis=0)  # noqa: E731
        return [check("precision", along_0, x).status for x in (probe, mx.nd.zeros((2**25, 1)))]

    assert statuses() == ["different"] * 2
    detsdk.lock(1, skip=["threads"])
    assert set(statuses()) <= {"identical", "rounding"}


@needs("mxnet")
@fresh
def test_a_gluon_block_passes_and_keeps_its_graph():
    detsdk.lock(1)
    import mxnet as mx
    from mxnet.gluon import nn

    net = nn.HybridSequential()
    net.add(nn.Conv2D(16, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Dense(3))
    net.initialize()
    net.hybridize()
    x = mx.nd.random.normal(shape=(4, 16, 8, 8))
    before, graph = net(x).asnumpy().tolist(), net._cached_op
    report = detsdk.verify(net, x, checks="all")
    assert ran(report) == ALL_RAN
    assert "skipped" not in cases(report.checks[5]).values(), str(report)
    assert (net(x).asnumpy().tolist(), net._cached_op is graph) == (before, True)
