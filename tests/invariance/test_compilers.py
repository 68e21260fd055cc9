"""Compiled and scripted models are made invariant, and graphs that are made stay the plain ones."""

import io

import pytest
from support import fresh, needs, refuses

import detsdk
from detsdk import batch_invariant

pytestmark = [needs("torch"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def model_and_rows():
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = nn.Linear(301, 37), nn.LayerNorm(37), nn.GELU(), nn.Linear(37, 7), nn.Softmax(-1)
    return nn.Sequential(*layers).eval(), torch.randn(9, 3, 301)


def is_invariant(model, x):
    whole = model(x)
    return all(model(x[[row]]).equal(whole[[row]]) for row in range(len(x)))


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_compiled_model_runs_step_by_step_only_in_the_wrapper(is_whole):
    import torch

    def backend(graph, _):
        return lambda *args: runs.append(graph) or graph(*args)

    (model, x), runs = model_and_rows(), []
    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=is_whole)
    for count in 1, 2:
        assert is_invariant(batch_invariant(compiled), x)
        assert batch_invariant(compiled)(x).equal(batch_invariant(model)(x))
        compiled(x)
        assert len(runs) == count


def test_the_compiler_stays_out_of_a_wrapper():
    import torch

    (model, x), graphs = model_and_rows(), []
    wrapped = batch_invariant(model)
    compiled = torch.compile(lambda x: wrapped(x * 2), backend=lambda g, _: graphs.append(g) or g)
    assert compiled(x).equal(wrapped(x * 2))
    assert len(graphs) == 1


def test_scripts_and_exported_programs():
    import torch

    model, x = model_and_rows()
    assert not is_invariant(model, x)
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    for each in (
        torch.jit.script(model),
        torch.jit.freeze(torch.jit.trace(model, x)),
        torch.export.export(model, (x,), dynamic_shapes=shapes).module(),
        torch.fx.symbolic_trace(model),
    ):
        for _ in range(3):  # by which a script has been optimized
            plain = each(x)
        assert is_invariant(batch_invariant(each), x)
        torch.testing.assert_close(batch_invariant(each)(x), plain)


@pytest.mark.parametrize("has_biases", [True, False])
def test_a_scripted_lstm(has_biases):
    import torch

    x = model_and_rows()[1].requires_grad_()
    lstm = torch.nn.LSTM(301, 11, 2, has_biases, batch_first=True, bidirectional=True)
    script = torch.jit.trace(lstm, x)
    wrapped = batch_invariant(script)
    assert is_invariant(lambda rows: wrapped(rows)[0], x)
    ours, theirs = wrapped(x), lstm(x)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(e[0].sum(), x) for e in (ours, theirs)))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_dynamic_int8_is_refused_by_name():
    import torch

    model, x = model_and_rows()
    quantized = torch.ao.quantization.quantize_dynamic(model)
    with refuses("quantized.linear_dynamic.* cannot be made batch-invariant"):
        batch_invariant(quantized)(x)


@needs("torch", "transformers", "onnx")
@fresh
def test_graphs_that_are_made_under_the_lock_are_the_plain_ones():
    detsdk.lock(0)
    import torch
    from support import architectures

    def graphs():
        inputs = tuple(architectures.padded(architectures.texts(), 1)[0].values())
        torch.onnx.export(model, (x,), onnx := io.BytesIO(), dynamo=False)
        return [
            onnx.getvalue(),
            torch.fx.symbolic_trace(model).code,
            [each.kind() for each in torch.jit.trace(model, x).inlined_graph.nodes()],
            torch.export.export(model, (x,), strict=True).graph_module.code,
            torch.export.export(bert, inputs).graph_module.code,
        ]

    (model, x), bert = model_and_rows(), architectures.tiny("bert")
    plain = graphs()
    with detsdk.lock(0, batch_invariant=True):
        assert is_invariant(model, x)
        assert [ours == theirs for ours, theirs in zip(graphs(), plain)] == [True] * 5
    assert not is_invariant(model, x)


@pytest.mark.extended
@fresh
def test_a_compiler_that_is_imported_under_the_lock():
    detsdk.lock(0, batch_invariant=True)
    import torch

    model, x = model_and_rows()
    assert is_invariant(torch.compile(model, backend="eager", fullgraph=True), x)
