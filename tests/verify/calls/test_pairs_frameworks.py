"""One small model in each library, against each of the others."""

import copy
import io
import itertools
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import cli, fresh, needs, refuses

import detsdk

RANDOM = np.random.RandomState(0)
TABLE, W = RANDOM.randn(10, 4).astype("float32"), RANDOM.randn(4, 3).astype("float32")
IDS, X = RANDOM.randint(10, size=5), RANDOM.randn(5, 4).astype("float32")


def in_onnx(weights=W, names=("ids", "x"), whole="int64", real="float"):
    from onnx import numpy_helper, parser

    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        g ({whole}[N] {names[0]}, {real}[N, 4] {names[1]}) => ({real}[N, 3] y) {{
            e = Gather(table, {names[0]}) \n s = Add(e, {names[1]}) \n y = MatMul(s, w)
        }}
    """)
    dtype = "float32" if real == "float" else real
    for name, array in ("table", TABLE), ("w", weights):
        model.graph.initializer.append(numpy_helper.from_array(array.astype(dtype), name))
    return model.SerializeToString()


def in_torch(weights=W):
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.w = (torch.nn.Parameter(torch.tensor(e)) for e in (TABLE, weights))

        def forward(self, ids, x):
            one_hot = torch.nn.functional.one_hot(ids, 10)  # takes only int64
            return (one_hot.to(x.dtype) @ self.table + x) @ self.w

    return Net()


def in_keras():
    import keras

    ids, x = keras.Input((), dtype="int32", name="ids"), keras.Input((4,), name="x")
    table, dense = keras.layers.Embedding(10, 4), keras.layers.Dense(3, use_bias=False)
    model = keras.Model([ids, x], dense(table(ids) + x))
    model.set_weights([TABLE, W])
    return model


def export(model, args, **options):
    import onnxruntime
    import torch

    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, args, file, dynamo=False, **options)
    return onnxruntime.InferenceSession(file.getvalue())


@needs("torch", "onnxruntime", "onnx", "cv2", "jax", "tensorflow", "keras")
@fresh
def test_any_two_libraries_on_the_arrays_of_any_library():
    import cv2
    import jax
    import onnxruntime
    import tensorflow as tf
    import torch

    net, table, w = in_torch(), tf.Variable(TABLE), tf.Variable(W)
    saved = tf.Module()
    saved.held = table, w
    saved.run = tf.function(lambda ids, x: (tf.gather(table, ids) + x) @ w)
    specs = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, 4])
    tf.saved_model.save(saved, "saved", saved.run.get_concrete_function(*specs))
    models = {
        "torch": net,
        "torch lambda": lambda ids, x: net(ids, x),
        "session": onnxruntime.InferenceSession(in_onnx()),
        "renamed session": onnxruntime.InferenceSession(in_onnx(W, ("p", "q"), "int32")),
        "keras": in_keras(),
        "tf.function": saved.run,
        "SavedModel": tf.saved_model.load("saved"),
        "jit": jax.jit(lambda ids, x: (jax.numpy.asarray(TABLE)[ids] + x) @ W),
        "jax": lambda ids, x: jax.numpy.dot(jax.numpy.take(TABLE, ids, 0) + x, W),
    }
    if not cv2.__version__.startswith("4"):
        models["opencv"] = cv2.dnn.readNetFromONNX(np.frombuffer(in_onnx(), "uint8"))
    kinds = [np.asarray, torch.tensor, tf.constant, jax.numpy.asarray]
    arrays = [(kind(IDS), kind(X)) for kind in kinds] + [(IDS.astype("int32"), X.astype(float))]
    calls = [((ids, x), {}) for ids, x in arrays]
    calls += [(({"x": x, "ids": ids},), {}) for ids, x in arrays[:3]]
    calls += [((), {"x": x, "ids": ids}) for ids, x in arrays[2:]] + [(([IDS, X],), {})]
    for (a, b), (args, kwargs) in zip(itertools.permutations(models, 2), itertools.cycle(calls)):
        report = detsdk.verify(models[a], *args, kwargs=kwargs, reference=models[b], runs=2)
        assert (report.ok, report.checks[1].compared) == (True, 1), (a, b, str(report))
    assert detsdk.verify(net, tf.Variable(IDS), tf.Variable(X), reference=models["session"])
    apply = jax.jit(lambda params, ids, x: (params["table"][ids] + x) @ params["w"])
    for other in in_torch(), models["renamed session"], lambda a, b: net(a, b):
        assert detsdk.verify(apply, {"table": TABLE, "w": W}, IDS, X, reference=other)
    optional = lambda ids, shift=0: (TABLE[ids] + shift) @ W  # noqa: E731
    for args in (IDS, X), ({"x": X, "ids": IDS},):
        assert detsdk.verify(models["session"], *args, reference=optional)
    wrong = onnxruntime.InferenceSession(in_onnx(W + 0.01))
    for name, model in models.items():
        report = detsdk.verify(model, IDS, X, reference=wrong, runs=2)
        assert report.checks[1].status == "different", name
    with refuses("holds 4294967296, which a model that takes int32"):
        detsdk.verify(models["renamed session"], IDS * 0 + 2**32, X, reference=net)
    report = detsdk.verify(models["keras"], IDS, torch.tensor(X), reference=net, checks="precision")
    assert report, str(report)

    import keras

    conv, port = torch.nn.Conv2d(3, 2, 3), keras.layers.Conv2D(2, 3)
    port = keras.Sequential([keras.Input((6, 5, 3)), port])
    port.set_weights([conv.weight.detach().numpy().transpose(2, 3, 1, 0), conv.bias.detach()])
    image = RANDOM.randn(2, 6, 5, 3).astype("float32")
    for x, (a, b) in itertools.product(
        [image, image.transpose(0, 3, 1, 2)], [(conv, port), (port, conv)]
    ):
        report = detsdk.verify(a, x, reference=b)
        assert (report.ok, "channels at the other end" in report.notes[0]) == (True, True)


@needs("torch", "onnxruntime", "onnx", "transformers")
@fresh
def test_a_torch_model_against_its_copies_and_exports():
    import onnxruntime
    import torch
    import transformers

    net, args = in_torch(), (torch.tensor(IDS), torch.tensor(X))
    half = onnxruntime.InferenceSession(in_onnx(real="float16"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(net, args)
    for other in copy.deepcopy(net).bfloat16(), half, traced, torch.export.export(net, args):
        assert detsdk.verify(net, *args, reference=other), other
        assert detsdk.verify(other, {"x": X, "ids": IDS}, reference=net), other
    assert not detsdk.verify(net, *args, reference=in_torch(W + 1).bfloat16())
    session = onnxruntime.InferenceSession(in_onnx())
    report = detsdk.verify(session, *args, reference=net, checks="rows,batch-size,precision")
    assert report, str(report)
    with refuses(r"takes x in the shape \(any, 4\), and got \(5, 2\)"):
        detsdk.verify(session, IDS, X[:, :2], reference=net)

    norm = torch.nn.BatchNorm1d(4)  # in training mode, so a call moves its statistics
    detsdk.verify(np.negative, X, reference=norm)
    assert not norm.running_mean.any()

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    bert = transformers.BertModel(
        transformers.BertConfig(vocab_size=20, intermediate_size=8, **sizes)
    ).eval()

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = bert

        def forward(self, mask, ids):
            return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state

    lists = {
        "input_ids": [[3, 4, 5], [6, 7, 0]],
        "token_type_ids": [[0, 0, 0], [0, 0, 0]],
        "attention_mask": [[1, 1, 1], [1, 1, 0]],
    }
    batch = transformers.BatchEncoding(lists, tensor_type="pt")
    example = batch["attention_mask"], batch["input_ids"]
    session = export(States().eval(), example, input_names=["attention_mask", "input_ids"])
    for given in batch, transformers.BatchEncoding(lists):
        report = detsdk.verify(bert, given, reference=session)
        assert report, str(report)
        assert report.not_compared[0].places == ("output['pooler_output']",)
        assert "The reference does not take token_type_ids, and ran without." in report.notes
        assert detsdk.verify(session, kwargs=given, reference=bert)
    assert detsdk.verify(session, *example, reference=bert)
    assert detsdk.verify(bert, *example[::-1], kwargs={"return_dict": False}, reference=session)
    with refuses("ambiguous-inputs"):
        detsdk.verify(bert, batch, reference=export(States().eval(), example))


@needs("onnxruntime", "onnx", "cv2")
def test_two_files_on_the_command_line():
    Path("a.onnx").write_bytes(in_onnx())
    Path("B.ONNX").write_bytes(same := in_onnx(W, ("p", "q"), "int32"))
    Path("wrong.onnx").write_bytes(in_onnx(W + 0.01))
    np.savez("given.npz", x=X.astype(">f4"), ids=IDS)

    def backend(*words, status=0):
        words = "verify", "a.onnx", "--checks=rerun", "--format=json", *words
        return json.loads(cli(*words, status=status).stdout)["checks"][1]["status"]

    assert backend("--reference=B.ONNX") == "identical"
    assert backend("--reference=wrong.onnx", "--input=given.npz", status=1) == "different"
    assert backend("--reference=a.onnx", "--runtime=opencv", "--input=given.npz") != "different"
    refusal = cli("verify", "a.onnx", "--reference=B.ONNX", "--update", status=2).stderr
    assert ("never replaced" in refusal, Path("B.ONNX").read_bytes()) == (True, same)
    assert detsdk.verify(lambda ids, x: (TABLE[ids] + x) @ W, IDS, X, reference=Path("B.ONNX"))
    assert not detsdk.verify("a.onnx", IDS, X, reference="wrong.onnx")


@needs("torch", "onnxruntime", "onnx", "tensorflow", "keras")
@pytest.mark.extended
@pytest.mark.slow
@fresh
def test_files_of_several_kinds():
    import torch

    Path("m.onnx").write_bytes(in_onnx())
    example = torch.tensor(IDS), torch.tensor(X)
    torch.export.save(torch.export.export(in_torch(), example), "m.pt2")  # of a fixed size
    in_keras().save("m.keras")
    in_keras().export("saved", verbose=False)
    for a, b in (
        ("m.onnx", "m.pt2"),
        ("m.pt2", "m.keras"),
        ("saved", "m.onnx"),
        ("m.keras", "saved/"),
    ):
        assert "passes 2 checks" in cli("verify", a, "--reference", b, "--checks=rerun").stdout
