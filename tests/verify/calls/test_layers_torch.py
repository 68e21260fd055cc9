"""The first wrong layer between PyTorch's models, their copies, and their exports."""

import copy
import io
import json
import warnings

import numpy as np
import pytest
from support import flowing, fresh, needs

import detsdk


def blocks(depth=4):
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.up = nn.LayerNorm(32), nn.Linear(32, 64)
            self.act, self.down, self.gate = nn.GELU(), nn.Linear(64, 32), 1.0

        def forward(self, x):
            return x + self.gate * self.down(self.act(self.up(self.norm(x))))

    warnings.simplefilter("ignore")  # torch deprecates its quantization and its older exporter
    torch.manual_seed(0)
    return nn.Sequential(*(Block() for _ in range(depth)), nn.Linear(32, 5)).eval(), torch.randn(
        6, 32
    )


def convolutions():
    import torch
    from torch import nn

    relu = nn.ReLU(inplace=True)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), relu, nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8)]
    model = nn.Sequential(*layers, relu, nn.Flatten(), nn.Linear(8 * 16, 4)).eval()
    for norm in model[1], model[4]:
        norm.running_var.uniform_(0.5, 1.5), norm.running_mean.uniform_(-0.2, 0.2)
    return model, torch.randn(2, 3, 8, 8)


def changed(model, **attributes):
    """A copy, in which `b2_norm_eps=1` has set `model[2].norm.eps`."""
    model = copy.deepcopy(model)
    for path, value in attributes.items():
        *inner, last = path[1:].split("_")
        setattr(model.get_submodule(".".join(inner)), last, value)
    return model


def scaled(model, path, factor):
    model = copy.deepcopy(model)
    model.get_submodule(path).weight.data *= factor
    return model


def exported(model, x):
    import torch

    torch.onnx.export(model, (x,), file := io.BytesIO(), input_names=["x"], dynamo=False)
    return file.getvalue()


def wrong(fn, x, reference, **options):
    report = detsdk.verify(fn, x, reference=reference, **options)
    assert not report.ok, report
    assert report.divergence, report
    return report.divergence.layer, report.divergence.reference_layer


def passes(fn, x, reference):
    report = detsdk.verify(fn, x, reference=reference)
    assert report.ok, report
    assert "Only the results" not in str(report)
    return report


@needs("torch")
@fresh
def test_a_torch_copy_names_its_wrong_layer():
    import torch
    from torch import nn

    model, x = blocks()
    before = copy.deepcopy(model.state_dict())
    broken, norm = changed(model, b2_norm_eps=1e-2), "2.norm (LayerNorm)"
    assert wrong(nn.Sequential(broken), x, model) == (f"0.{norm}", norm)
    assert wrong(lambda t: broken(t), x, lambda t: model(t)) == (norm, norm)
    assert wrong(changed(model, b2_act=nn.GELU("tanh")), x, model)[0] == "2.act (GELU)"
    assert wrong(changed(model, b1_act=nn.Identity()), x, model) == (
        "1.act (Identity)",
        "1.act (GELU)",
    )
    assert wrong(scaled(model, "0.norm", 1.01), x, model)[0] == "0.norm (LayerNorm)"
    assert wrong(scaled(model, "4", -1), x, model)[0] == "4 (Linear)"
    assert (
        wrong(blocks(4)[0].apply(lambda m: getattr(m, "reset_parameters", int)()), x, model)[0]
        == "0.up (Linear)"
    )

    # Other names, and a layer that only one of the two has.
    flat = nn.Sequential(model[0].norm, model[0].up, model[0].act, model[0].down)
    longer = nn.Sequential(*flat[:2], nn.Tanh(), *flat[2:])
    assert wrong(longer, x, flat) == ("2 (Tanh)", "after 1 (Linear)")
    assert wrong(flat, x, longer) == ("after 1 (Linear)", "2 (Tanh)")
    other = nn.Sequential(nn.Identity(), *flat[:1], nn.Linear(32, 64), *flat[2:])
    assert wrong(other, x, flat) == ("2 (Linear)", "1 (Linear)")

    found = detsdk.verify(changed(model, b1_gate=1.1), x, reference=model).divergence
    assert (found.layer, found.op) == ("1 (Block)", "aten.mul")
    assert found.source.startswith("return x + self.gate")

    report = detsdk.verify(scaled(model, "2.up", float("nan")), x, reference=model)
    assert (report.divergence.layer, report.divergence.added_error) == ("2.up (Linear)", None)
    json.dumps(report.to_dict(), allow_nan=False)

    report = detsdk.verify(scaled(scaled(model, "1.up", 1.1), "3.down", 1.01), x, reference=model)
    first, second = report.to_dict()["divergence"]["wrong_layers"]
    assert (first["layer"], first["handed"], second["layer"]) == (
        "1.up (Linear)",
        0,
        "3.down (Linear)",
    )
    assert second["added"] == pytest.approx(0.01, rel=0.3)
    assert second["handed"] > 1e-3
    assert "also wrong: 3.down (Linear): it adds" in flowing(str(report))

    assert all(torch.equal(before[name], each) for name, each in model.state_dict().items())
    assert not torch.nn.modules.module._global_forward_pre_hooks
    assert torch.backends.mha.get_fastpath_enabled()
    narrow_copies_are_judged_by_what_each_layer_adds()
    the_wrong_layer_comes_with_its_inputs()


def narrow_copies_are_judged_by_what_each_layer_adds():
    import torch

    def int8(model):
        return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})

    model, x = blocks(24)
    report = passes(int8(model), x, model)
    assert report.checks[-1].status == "rounding"
    assert "rounding that has added up" in flowing(str(report))
    assert not detsdk.verify(int8(model), x, reference=model, bitwise=True)
    passes(model, x, int8(model))
    assert detsdk.verify(int8(model), x, reference=model, rtol=0.05)
    assert not detsdk.verify(int8(model), x, reference=model, rtol=1e-3)
    assert detsdk.verify(changed(model, b2_norm_eps=1e-2), x, reference=model, rtol=0.05)
    assert wrong(scaled(model, "9.down", 1.1), x, model, rtol=0.05)[0] == "9.down (Linear)"
    passes(copy.deepcopy(model).bfloat16(), x.bfloat16(), model)

    # Each of these faults changes the result by less than rounding does.
    slight = changed(model, b2_norm_eps=1e-2)
    assert wrong(int8(slight), x, model)[0] == "2.norm (LayerNorm)"
    assert wrong(slight.bfloat16(), x.bfloat16(), model)[0] == "2.norm (LayerNorm)"
    found = detsdk.verify(int8(scaled(model, "20.down", 1.15)), x, reference=model).divergence
    assert (found.layer, found.wrong_layers[0].precision) == ("20.down (Linear)", "int8")
    assert found.added_error > 2 * found.handed_error > 0


def the_wrong_layer_comes_with_its_inputs():
    from detsdk._verify.calls.call_under_test import CallUnderTest
    from detsdk._verify.calls.checks import backend
    from detsdk._verify.calls.layers import recording
    from detsdk._verify.calls.options import VerifyOptions

    recording._IN_MEMORY = 2000  # so that most arrays go through the file
    model, x = blocks()
    broken = changed(model, b2_norm_eps=1e-2)
    with CallUnderTest(broken, [x], {}, VerifyOptions(reference_function=model)) as call:
        backend.check(call)
        found = call.wrong_layers["backend"]()
    [tested], [trusted] = found.tested, found.trusted
    assert (tested.handle, trusted.handle) == (broken[2].norm, model[2].norm)
    assert tested.args[0].equal(trusted.args[0])
    assert np.array_equal(tested.handle(*tested.args).detach().numpy(), tested.output)


@needs("torch", "onnx", "onnxruntime", "cv2")
@fresh
def test_an_export_names_its_wrong_node():
    import cv2
    import onnx
    import torch
    from onnxruntime import InferenceSession, quantization

    model, x = blocks()
    good, bad = (
        InferenceSession(exported(m, x)) for m in (model, changed(model, b2_norm_eps=1e-2))
    )
    node = "/2/norm/LayerNormalization (LayerNormalization)"
    passes(model, x, good)
    assert wrong(model, x, bad) == ("2.norm (LayerNorm)", node)
    assert wrong(bad, x.numpy(), good) == (node, node)
    assert wrong(model, x, lambda t: bad.run(None, {"x": t.numpy()})[0])[1] == node

    source = onnx.load_from_string(exported(scaled(model, "1.up", 1.3), x))
    onnx.save(source, "outside.onnx", save_as_external_data=True, size_threshold=0)
    assert wrong(InferenceSession("outside.onnx"), x.numpy(), model)[1] == "1.up (Linear)"
    for each, name in (model, "good.onnx"), (scaled(model, "1.up", 1.3), "bad.onnx"):
        source = onnx.load_from_string(exported(each, x))
        quantization.quantize_dynamic(source, name, reduce_range=True)
    passes(InferenceSession("good.onnx"), x.numpy(), good)
    assert "/1/up/" in wrong(InferenceSession("bad.onnx"), x.numpy(), good)[0]

    class Reader:
        def __init__(self):
            self.feeds = iter([{"x": torch.randn(6, 32).numpy()} for _ in range(8)])

        def get_next(self):
            return next(self.feeds, None)

    source = onnx.load_from_string(exported(model, x))
    quantization.quantize_static(source, "static.onnx", Reader(), reduce_range=True)
    passes(InferenceSession("static.onnx"), x.numpy(), model)
    for factor in 0.2, 30:  # a range that is too narrow, and one that is too wide
        source = onnx.load("static.onnx")
        [scale] = [e for e in source.graph.initializer if e.name == "/2/down/Gemm_output_0_scale"]
        scale.CopyFrom(
            onnx.numpy_helper.from_array(
                onnx.numpy_helper.to_array(scale) * np.float32(factor), scale.name
            )
        )
        assert (
            "/2/down/" in wrong(InferenceSession(source.SerializeToString()), x.numpy(), model)[0]
        )

    model, x = convolutions()
    fused = InferenceSession(exported(model, x))
    passes(fused, x, model)
    broken = scaled(model, "4", 1.01)
    assert wrong(broken, x, fused) == ("3 (Conv2d) + 4 (BatchNorm2d)", "/3/Conv (Conv)")
    net = cv2.dnn.readNetFromONNX(np.frombuffer(exported(broken, x), "uint8"))
    assert "/3/Conv" in wrong(net, x.numpy(), fused)[0]
    last = copy.deepcopy(model).to(memory_format=torch.channels_last)
    passes(last, x, fused)


@needs("torch")
@fresh
def test_a_fault_that_only_compiled_code_has():
    import torch

    def careless(graph, inputs):
        activations = [each for each in graph.graph.nodes if "gelu" in str(each.target)]
        activations[2].target, activations[2].kwargs = torch.nn.functional.silu, {}
        graph.recompile()
        return graph.forward

    model, x = blocks()
    compiled = torch.compile(model, backend=careless)
    before = compiled(x)
    assert wrong(compiled, x, model) == ("2.act (GELU)", "2.act (GELU)")
    assert wrong(compiled, x, None, checks="backend")[0] == "2.act (GELU)"
    assert compiled(x).equal(before)
    broken = torch.compile(changed(model, b1_norm_eps=1e-2), backend="eager")
    assert wrong(broken, x, model)[0] == "1.norm (LayerNorm)"


@needs("torch", "onnx", "onnxruntime")
@fresh
def test_recurrent_layers_faint_faults_and_a_compiled_copy():
    import onnxruntime as ort
    import torch
    from torch import nn

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(4, 8, bidirectional=True), nn.Linear(16, 16)

        def forward(self, x):
            return self.head(self.lstm(x)[0][-1])

    blocks_model, rows = blocks(1)
    model, x = Tagger().eval(), torch.randn(5, 3, 4)
    broken = ort.InferenceSession(exported(scaled(model, "head", -1), x))
    assert wrong(model, x, broken)[0] == "head (Linear)"
    recurrent, long = nn.Sequential(nn.GRU(16, 16)), torch.randn(9, 4, 16)
    quantized = torch.ao.quantization.quantize_dynamic
    passes(quantized(recurrent), long, recurrent)
    mixed_up = copy.deepcopy(recurrent)
    mixed_up[0].weight_hh_l0.data = mixed_up[0].weight_hh_l0.roll(16, 0)  # another order of gates
    assert wrong(quantized(mixed_up), long, recurrent)[0] == "0 (GRU)"
    faint = nn.Sequential(nn.Linear(32, 10), nn.Linear(10, 10))
    faint[1].bias.data += 40  # beside this, the first layer's fault is as small as rounding
    for row in rows:
        assert wrong(scaled(faint, "0", 1.1).bfloat16(), row.bfloat16(), faint)[0] == "0 (Linear)"
    assert not passes(torch.compile(blocks_model, backend="eager"), rows, blocks_model).notes
