"""Sessions and nets. `nox -s incidents` runs this file on the old releases that have the faults."""

import json
import os
import sys
from importlib import metadata

import numpy as np
import pytest
from support import ROOT, call, cli, fresh, needs, script

import detsdk

sys.path.append(str(ROOT / "detsdk/_environment/standalone"))
from probe_support import _model as onnx_model
from probe_support import node

old_stack = pytest.mark.optional


def check(name, fn, *args, **options):
    [result] = detsdk.verify(fn, *args, checks=name, **options).checks
    return result


def cases(result):
    return {case.name.partition(" against")[0]: case.status for case in result.cases}


@needs("onnxruntime")
def test_pad_then_maxpool_fails_just_where_onnx_runtime_has_the_fault():
    nodes = [node("Pad", ["x", "pads"], "p"), node("MaxPool", ["p"], "y", kernel_shape=[1, 3])]
    pads = {"pads": np.array([0, 0, 0, 1, 0, 0, 0, 1])}
    with open("model.onnx", "wb") as file:
        file.write(onnx_model(nodes, np.ones((1, 1, 1, 3)), pads, 13))
    is_bad = metadata.version("onnxruntime").startswith("1.29.")
    report = json.loads(cli("verify", "model.onnx", "--format", "json", status=int(is_bad)).stdout)
    statuses = {each["name"]: each["status"] for each in report["checks"]}
    assert statuses["backend"] == ("different" if is_bad else "identical")
    assert (statuses["threads"], statuses["process"]) == ("identical", "identical")
    np.save("x.npy", np.ones((1, 3), "float32"))
    refusal = cli("verify", "model.onnx", "--input", "x.npy", status=2).stderr
    assert "takes x as float32 (1, 1, 1, 3), and x.npy has float32 (1, 3)" in refusal
    script("not a model", "model.onnx")
    assert "cannot load model.onnx" in cli("verify", "model.onnx", status=2).stderr


@needs("onnxruntime", "onnx")
@fresh
def test_a_session_is_taken_itself_or_found_in_a_closure():
    import onnxruntime
    from onnx import numpy_helper, parser

    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[N, 9] x) => (float[N, 4] y) { p = MatMul(x, w) \n y = Softmax(p) }
    """)
    weights = np.random.RandomState(0).randn(9, 4).astype("float32")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    x, native = np.random.RandomState(1).randn(5, 9).astype("float32"), session._sess
    report = detsdk.verify(session, {"x": x}, checks="all")
    assert report.verdict == "The session passes 7 checks.", str(report)
    assert detsdk.verify(lambda x: session.run(None, {"x": x}), x, checks="backend,precision")
    assert check("backend", lambda x: session and x, x).status == "skipped"
    assert not detsdk.verify(lambda x: x @ weights, x, reference=session)
    assert session._sess is native


def power_net(cv2):
    """For an input of 3, (2 * (2 * 3 + 1) + 1) ** 2 is 225. OpenCV 4.4 on OpenCL gives 49."""
    from probe_support import _field

    def blob(value, rank):
        return _field(
            7, _field(7, _field(1, b"\1" * rank)) + _field(5, np.float32(value).tobytes())
        )

    prototxt = b"""
        input: "x" input_shape { dim: 1 dim: 1 dim: 4 dim: 4 }
        layer { name: "c" type: "Convolution" bottom: "x" top: "c"
                convolution_param { num_output: 1 kernel_size: 1 } }
        layer { name: "p" type: "Power" bottom: "c" top: "p"
                power_param { power: 2 scale: 2 shift: 1 } }
    """
    weights = _field(100, _field(1, b"c") + blob(2, 4) + blob(1, 1))
    return cv2.dnn.readNetFromCaffe(*(np.frombuffer(each, "uint8") for each in (prototxt, weights)))


def opencv_backends(target, fuses):
    import cv2

    net, x = power_net(cv2), np.full((1, 1, 4, 4), 3, "float32")
    net.setPreferableTarget(getattr(cv2.dnn, f"DNN_TARGET_{target}"))
    net.enableFusion(fuses)

    def state():
        net.setInput(x)
        return net.forward().tolist(), net.dump()

    before, result = state(), check("backend", net, x)
    assert state() == before
    return cases(result), [(each.first, each.second) for each in result.differences]


@needs("cv2")
@old_stack
@pytest.mark.parametrize(("target", "fuses"), [("CPU", True), ("OPENCL", True), ("OPENCL", False)])
def test_incident_5_fusion_on_opencl(target, fuses):
    version = metadata.version("opencv-python-headless")
    if not version.startswith("4."):
        pytest.skip("needs OpenCV 4")
    pocl = {"OPENCV_OPENCL_DEVICE": ":CPU:", "OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES": "1"}
    found, values = call(opencv_backends, pocl, target=target, fuses=fuses)
    is_bad = version.startswith("4.4.")
    assert found["OpenCL"] == ("different" if is_bad else "identical")
    assert values == [["225.0", "49.0"]] * is_bad
    # Without the second variable, OpenCV quietly runs on the CPU.
    found, _ = call(opencv_backends, {"OPENCV_OPENCL_DEVICE": ":CPU:"}, target=target, fuses=fuses)
    assert found["OpenCL"] == "skipped"


@needs("cv2")
@fresh
def test_an_opencv_net_survives_every_check():
    import cv2

    x = np.random.RandomState(0).randn(2, 1, 4, 4).astype("float32")
    nodes = [node("Conv", ["x", "w"], "c", kernel_shape=[1, 1]), node("Relu", ["c"], "y")]
    model = onnx_model(nodes, x, {"w": np.full((1, 1, 1, 1), 2.0)}, 11, x.shape)
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model, "uint8"))
    report = detsdk.verify(net, x, checks="all")
    assert report, str(report)
    assert (report.checks[5].status == "skipped") == cv2.__version__.startswith("5")
    assert detsdk.verify(net, x, reference=lambda x: np.maximum(2 * x, 0))


CAFFE_NET = """
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 28 dim: 257 } } }
layer { name: "y" type: "InnerProduct" bottom: "x" top: "y"
        inner_product_param { num_output: 33 weight_filler { type: "gaussian" } } }
layer { name: "z" type: "TanH" bottom: "y" top: "z" tanh_param { engine: ENGINE } }
"""


def caffe_net(engine="DEFAULT"):
    import caffe

    return caffe.Net(script(CAFFE_NET.replace("ENGINE", engine), "net.prototxt"), caffe.TEST)


def caffe_weights(seed):
    if seed is not None:
        detsdk.lock(seed, cudnn=False)
    # A build without cuDNN aborts at that engine, so the net loads only if it was replaced.
    net = caffe_net("DEFAULT" if seed is None else "CUDNN")
    return net.params["y"][0].data[0, :4].tolist()


@needs("caffe")
@old_stack
def test_the_lock_seeds_caffe_and_loads_its_plain_engines():
    first, again, *others = (call(caffe_weights, seed=seed) for seed in (1, 1, 2, None, None))
    assert first == again
    assert len(set(map(tuple, [first, *others]))) == 4


@needs("caffe")
@old_stack
@fresh
def test_incident_1_in_caffe():
    net, row = caffe_net(), np.random.RandomState(0).randn(1, 257).astype("float32") / 16
    outputs = net.forward(x=row.repeat(28, 0))["z"]
    has_pattern, held = len(np.unique(outputs, axis=0)) > 1, net.blobs["x"].data.copy()
    report = detsdk.verify(net, row, checks="all")
    print(report)
    assert report.verdict == "The net passes 5 checks, and 2 could not run."
    assert (set(report.checks[1].cases[0].pattern) != {"A"}) == has_pattern
    assert not (has_pattern and check("rows", net, row, bitwise=True).ok)
    assert (net.blobs["x"].data == held).all()
    net.save("net.caffemodel")
    assert "passes 5 checks" in cli("verify", "net.prototxt").stdout


def caffe2_net(engine=""):
    from caffe2.python import core, workspace

    start, net = core.Net("start"), core.Net("net")
    for name, shape in ("w", [8, 8, 3, 3]), ("twin", [8, 8, 3, 3]), ("b", [8]):
        start.GaussianFill([], name, shape=shape)
    workspace.RunNetOnce(start)
    net.Conv(["x", "w", "b"], "y", kernel=3, engine=engine)
    return net, workspace


def caffe2_results(seed, **options):
    if seed is not None:
        detsdk.lock(seed, **options)
    outputs = []
    (plain, _), (fast, workspace) = caffe2_net(), caffe2_net("NNPACK")
    workspace.FeedBlob("x", np.random.RandomState(0).randn(1, 8, 16, 16).astype("float32"))
    for net in plain, fast:
        workspace.RunNetOnce(net)
        outputs.append(workspace.FetchBlob("y").tobytes())
    weights = [float(workspace.FetchBlob(name).flat[0]) for name in ("w", "twin")]
    return weights, outputs[0] == outputs[1]


has_caffe2 = pytest.mark.skipif("CAFFE2" not in os.environ, reason="needs torch 1.10's Caffe2")


@needs("torch")
@old_stack
@has_caffe2
def test_the_lock_seeds_each_caffe2_operator_and_drops_nnpack():
    first, again, *others = (call(caffe2_results, seed=seed) for seed in (1, 1, 2, None, None))
    assert first == again
    assert len({weight for weights, _ in (first, *others) for weight in weights}) == 8
    assert (first[1], call(caffe2_results, seed=1, nnpack=False)[1]) == (False, True)


@needs("torch")
@old_stack
@has_caffe2
@fresh
def test_incident_4_in_caffe2():
    from detsdk._libraries import computing_libraries

    net, workspace = caffe2_net()
    x, blobs = np.random.RandomState(0).randn(2, 8, 16, 16).astype("float32"), workspace.Blobs()
    report = detsdk.verify(net, x, checks="all")
    assert report.verdict == "The net passes 6 checks, and 1 could not run.", str(report)
    assert cases(report.checks[5]) == {"its engines": "skipped", "NNPACK": "rounding"}
    assert workspace.Blobs() == blobs

    kind = type(computing_libraries()["caffe2"].model.as_function(net))
    real = kind.__call__

    def with_fault(self, x):  # the engine is native, so the fault goes in around it
        return real(self, x[:, ::-1].copy() if b"NNPACK" in self.definition else x)

    kind.__call__ = with_fault
    assert cases(check("backend", net, x))["NNPACK"] == "different"
