"""shrink= on the real libraries. `nox -s shrink` has the faults of their old releases."""

import copy
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import fresh, needs, verified
from support.shrinking import outcome_of

import detsdk

X = np.random.RandomState(0).randn(6, 16).astype("float32")
HOSTILE = "\"\"\"'''\nopen('injected', 'w') # {0}"


def saved_onnx(middle, path="model.onnx"):
    """Twelve dense layers with hostile names. `middle` gives the nodes from "a" to "b"."""
    import onnx
    from onnx import helper

    random, nodes, weights, last = np.random.RandomState(0), [], [], f"x{HOSTILE}"
    for n in range(12):
        values = (np.eye(16) + random.randn(16, 16) / 20).astype("float32")
        weights.append(onnx.numpy_helper.from_array(values, f"w{n}{HOSTILE}"))
        output = "a" if n == 5 else f"h{n}{HOSTILE}"
        nodes.append(helper.make_node("MatMul", [last, weights[-1].name], [output], output))
        nodes += middle(helper.make_node) if n == 5 else []
        last = "b" if n == 5 else output
    weights.append(onnx.numpy_helper.from_array(np.array(1e6, "float32"), "million"))
    weights.append(onnx.numpy_helper.from_array(np.array(True), "yes"))
    ends = [helper.make_tensor_value_info(e, 1, ["n", 16]) for e in (f"x{HOSTILE}", last)]
    graph = helper.make_graph(nodes, HOSTILE, ends[:1], ends[1:], weights, doc_string="secret")
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def losing(node):
    return [node("Add", ["a", "million"], ["c"], HOSTILE), node("Sub", ["c", "million"], ["b"])]


def mixing(node):
    return [node("Softmax", ["a"], ["b"], HOSTILE, axis=0)]


@needs("onnx", "onnxruntime")
def test_an_onnx_file_shrinks_to_the_nodes_that_lose_precision_and_keeps_no_name():
    flags = "--checks=precision", "--shrink=bug"
    shrunk = verified(saved_onnx(losing), *flags, status=1)["shrunk"]
    assert (shrunk["operations"], shrunk["operations_before"]) == (["Add", "Sub"], 14)
    assert (shrunk["shapes"], shrunk["layers"]) == ([[1, 1]], [HOSTILE])
    assert outcome_of(shrunk["script"])[0] == 1
    for path in shrunk["files"]:
        assert not any(each in Path(path).read_bytes() for each in (b"injected", b"secret"))


@needs("onnx", "onnxruntime")
def test_rows_that_mix_shrink_to_one_node_on_two_made_up_values():
    report = detsdk.verify(saved_onnx(mixing), X, checks="batch-size", shrink="bug")
    assert (report.shrunk.operations, report.shrunk.shapes) == (("Softmax",), ((2, 1),))
    assert not report.shrunk.has_own_values


@needs("onnx", "onnxruntime")
@pytest.mark.extended
def test_a_result_that_follows_its_place_shrinks_to_two_rows():
    def summing(node):
        return [node("Constant", [], ["axis"], value_int=0), node("CumSum", ["a", "axis"], ["b"])]

    shrunk = detsdk.verify(saved_onnx(summing), X, checks="rows", shrink="bug").shrunk
    assert (shrunk.operations[-1], shrunk.shapes) == ("CumSum", ((2, 1),))


@needs("onnx", "onnxruntime")
def test_a_node_with_a_subgraph_keeps_what_it_reads_from_outside():
    from onnx import helper

    def branching(node):
        branch = helper.make_graph(
            mixing(node), "g", [], [helper.make_empty_tensor_value_info("b")]
        )
        branch.node[0].output[0] = branch.output[0].name = "x0"
        return [node("If", ["yes"], ["b"], then_branch=branch, else_branch=branch)]

    shrunk = detsdk.verify(saved_onnx(branching), X, checks="batch-size", shrink="bug").shrunk
    assert (shrunk.operations, shrunk.shapes, shrunk.has_own_values) == (("If",), ((2, 1),), True)


@needs("onnx", "onnxruntime", "cv2")
def test_two_files_give_a_script_that_passes_once_the_model_is_mended():
    def leaky(alpha):
        return lambda node: [node("LeakyRelu", ["a"], ["b"], alpha=alpha)]

    np.save("x.npy", X)
    wrong, right = saved_onnx(leaky(0.3), "wrong.onnx"), saved_onnx(leaky(0.1), "right.onnx")
    flags = "--runtime=opencv", "--input=x.npy", "--checks=backend", "--shrink=bug"
    shrunk = verified(wrong, "--reference", right, *flags, status=1)["shrunk"]
    assert (shrunk["actual"], shrunk["shapes"]) == ("your model: OpenCV", [[1, 1]])
    assert outcome_of(shrunk["script"])[0] == 1
    shutil.copy("bug/reference.onnx", "bug/model.onnx")
    assert outcome_of(shrunk["script"])[0] == 0


@needs("onnx", "cv2")
def test_a_net_without_its_file_says_how_to_name_that():
    import cv2

    net = cv2.dnn.readNetFromONNX(saved_onnx(mixing))
    shrunk = detsdk.verify(net, X, checks="batch-size", shrink="bug").shrunk
    assert "--runtime opencv" in shrunk.reason
    assert not os.path.exists("bug")


def torch_model(middle):
    import torch
    from torch import nn

    class Middle(nn.Module):
        def forward(self, x):
            return middle(x)

    torch.manual_seed(0)
    layers = nn.Linear(16, 32), nn.ReLU(inplace=True), nn.LayerNorm(32), nn.Linear(32, 32)
    return nn.Sequential(*layers, Middle(), nn.GELU(), nn.Linear(32, 4)).eval()


@needs("torch")
def test_torchs_calls_are_recorded_with_their_writes_through_views():
    import torch

    def lose(x):
        y = x.clone()
        y[:, :1].add_(1e6)
        return (y - 1e6 * (torch.arange(x.shape[1]) == 0)).T.T

    model, x = torch_model(lose), torch.from_numpy(X)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    shrunk = detsdk.verify(model, x, checks="precision", shrink="bug").shrunk
    assert {"add_", "sub"} <= set(shrunk.operations) <= {"clone", "__getitem__", "add_", "sub"}
    assert (shrunk.files, shrunk.has_own_code) == ((shrunk.script,), False)
    assert torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(each, model.state_dict()[name]) for name, each in before.items())


@needs("torch", "onnx", "onnxruntime")
def test_a_model_against_a_wrong_export_shrinks_to_the_wrong_layer():
    import onnxruntime as ort
    import torch

    model, x, file = torch_model(lambda x: x), torch.from_numpy(X), io.BytesIO()
    broken = copy.deepcopy(model)
    broken[2].eps = 0.1
    torch.onnx.export(broken, (x,), file, dynamo=False)
    reference = ort.InferenceSession(file.getvalue())
    shrunk = detsdk.verify(model, x, reference=reference, shrink="bug").shrunk
    assert (shrunk.operations, shrunk.shapes) == (("layer_norm",), ((1, 32),))
    assert (shrunk.expected, shrunk.has_own_values) == ("your reference: ONNX Runtime", False)


@needs("torch")
@pytest.mark.extended
def test_dropout_shrinks_to_a_script_that_fails_every_time():
    import torch

    model = torch_model(torch.nn.functional.dropout)
    shrunk = detsdk.verify(model, torch.from_numpy(X), shrink="bug").shrunk
    assert (shrunk.operations, shrunk.shapes) == (("dropout",), ((1, 1),))
    assert [outcome_of(shrunk.script)[0] for _ in range(3)] == [1] * 3


@needs("torch")
@pytest.mark.extended
def test_code_that_differs_when_compiled_goes_into_the_script_as_it_is():
    import torch

    model = torch_model(lambda x: x * (1.1 if torch.compiler.is_compiling() else 1))
    shrunk = detsdk.verify(model, torch.from_numpy(X), checks="backend", shrink="bug").shrunk
    assert (shrunk.actual, shrunk.has_own_code) == ("PyTorch, torch.compile", True), shrunk
    assert shrunk.shapes[0][0] == 1


@needs("torch")
@pytest.mark.extended
def test_a_cast_that_the_compiler_leaves_out_shrinks_to_that_cast():
    import torch

    def model(x):
        return ((x.abs() + 1).bfloat16().float() * 3 - x).relu()

    shrunk = detsdk.verify(model, torch.from_numpy(X), checks="backend", shrink="bug").shrunk
    assert (shrunk.operations, shrunk.shapes) == (("bfloat16", "float"), ((1, 1),))
    assert (shrunk.actual, shrunk.has_own_values) == ("PyTorch, torch.compile", False)


@needs("torch", "jax")
@pytest.mark.extended
def test_a_port_that_cannot_be_recorded_is_pickled_beside_the_recorded_original():
    import jax
    from torch import nn

    report = detsdk.verify(lambda x: jax.nn.relu(x), X, reference=nn.GELU(), shrink="bug")
    assert (report.shrunk.actual, report.shrunk.shapes) == ("your model: JAX", ((1, 1),))


@needs("jax")
@pytest.mark.extended
def test_the_fault_of_this_jaxlib_needs_many_rows():
    import jax

    x = np.zeros((40_000, 3), np.float32)
    x[:, 1] = np.arange(len(x)) % 1000
    norms = jax.vmap(lambda row: ((2 * jax.numpy.eye(3) @ row) ** 2).sum())
    report = detsdk.verify(lambda x: norms(x), jax.numpy.asarray(x), checks="backend", shrink="bug")
    assert report.shrunk.actual == "JAX, with jit", report
    assert 1 < report.shrunk.shapes[0][0] < len(x)


def gluon_head(axis):
    import mxnet as mx
    from mxnet.gluon import nn

    body = nn.HybridSequential()
    body.add(nn.Dense(8, activation="tanh"), nn.LayerNorm(), nn.Dense(1 << 16))
    body.initialize(mx.init.Uniform(0.01))
    body(x := mx.nd.array(X[:2]))
    body[2].bias.data()[1:] = -17
    body.hybridize()
    turned = (lambda y: y.reshape(2, -1)) if axis else mx.nd.transpose
    return lambda x: mx.nd.log_softmax(turned(body(x)), axis=axis).exp(), x


@needs("mxnet")
@fresh
def test_mxnets_softmax_shrinks_to_a_script_that_passes_with_safe_accumulation():
    shrunk = detsdk.verify(*gluon_head(0), checks="precision", shrink="bug").shrunk
    assert shrunk.operations == ("log_softmax",)
    assert shrunk.shapes[0][1] == 1
    statuses = [outcome_of(shrunk.script, MXNET_SAFE_ACCUMULATION=each)[0] for each in "01"]
    assert statuses == [1, 0]


@needs("mxnet")
@fresh
def test_onednns_softmax_in_mxnet_shrinks_to_a_script_that_passes_without_it():
    os.environ["MXNET_SAFE_ACCUMULATION"] = "1"  # which oneDNN ignores
    report = detsdk.verify(*gluon_head(-1), checks="backend", shrink="bug")
    assert (report.shrunk.operations[0], report.shrunk.actual) == ("log_softmax", "MXNet, oneDNN")
    statuses = [outcome_of(report.shrunk.script, MXNET_MKLDNN_ENABLED=each)[0] for each in "10"]
    assert statuses == [1, 0]
