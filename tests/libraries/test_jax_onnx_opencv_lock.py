"""The lock in JAX, ONNX Runtime and OpenCV."""

import os
import sys
import threading
from pathlib import Path

import pytest
from support import call, control, fresh, needs, python, refuses, script, states, warns

import detsdk

FLAG = "--xla_gpu_deterministic_ops"


@needs("jax")
@fresh
def test_jax_keeps_the_scripts_flags_and_gets_the_count():
    detsdk.lock(threads=3, tf32=False, skip=["audit"])
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    import jax

    assert len(jax.devices("cpu")) == 2
    assert os.environ["XLA_FLAGS"].endswith(f"=2 {FLAG}=true")
    assert jax.config.jax_default_matmul_precision == "highest"
    assert set(states("jax").values()) == {"applied"}
    if sys.platform == "linux":
        jax.numpy.ones((512, 512)).sum().block_until_ready()
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        assert names.count("tf_XLAEigen\n") == 3


@needs("jax")
@fresh
def test_jax_reports_a_conflicting_flag_and_a_late_count():
    import jax

    os.environ["XLA_FLAGS"] = f"{FLAG}=false"
    with warns("XLA_FLAGS was"), detsdk.lock(skip=["audit"]):
        assert os.environ["XLA_FLAGS"] == f"{FLAG}=true"
    jax.numpy.ones(2)
    with warns("jax.threads came too late"):
        detsdk.lock(threads=os.cpu_count() + 1, skip=["audit"])
    assert control("jax.deterministic-ops").state == "too-late"


@needs("jax")
@fresh
def test_a_flag_that_would_kill_xla_is_not_found():
    import jax  # noqa: F401

    from detsdk._libraries.jax import _knows

    assert _knows("jaxlib", FLAG.lstrip("-"))
    assert not _knows("jaxlib", "xla_gpu_a_flag_that_never_was")


@needs("jax")
@fresh
def test_a_bad_build_warns_once_and_is_really_bad():
    detsdk.lock()
    with warns(r"^jaxlib 0\.10\.2 has a known fault.*0\.10\.1") as caught:
        import jax
    import numpy as np

    assert len(caught) == 1
    assert [finding.id for finding in detsdk.lock().findings] == ["jaxlib-cpu-matvec-reduce"]
    assert not detsdk.status()
    x = np.zeros((40_000, 3), "float32")
    x[:, 1] = np.arange(len(x)) % 1000
    scale = 2 * jax.numpy.eye(3)
    squares = jax.jit(jax.vmap(lambda row: ((scale @ row) ** 2).sum()))(x)
    assert (np.asarray(squares) != 4 * x[:, 1] ** 2).any()


@needs("jax")
@fresh
def test_strict_refuses_a_bad_build_before_importing_it():
    detsdk.lock(strict=True)
    with refuses("jaxlib-cpu-matvec-reduce"):
        import jax
    assert not [name for name in sys.modules if name.startswith("jax")]
    detsdk.lock(strict=True, skip=["audit"])
    import jax

    assert jax.numpy.ones(2).sum() == 2


@needs("jax")
def test_a_late_lock_audits_what_the_script_itself_imported():
    source = "import jax.numpy as jnp\nimport detsdk\ndetsdk.lock(strict=True)"
    assert "jaxlib-cpu-matvec-reduce" in python(script(source), status=1).stderr


def noise_session(*arguments, **options):
    import onnxruntime
    from onnx import TensorProto, helper

    nodes = [helper.make_node("RandomNormal", [], [name], shape=[4]) for name in "ab"]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "ab"]
    graph = helper.make_graph(nodes, "noise", [], outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString(), *arguments, **options)


def onnx_noise(seed):
    if seed is not None:
        detsdk.lock(seed)
    session = noise_session()
    assert seed is None or set(states("onnxruntime").values()) == {"applied"}
    return [each.tobytes().hex() for each in session.run(None, {})]


@needs("onnxruntime", "onnx")
def test_onnx_nodes_repeat_and_share_no_noise():
    assert call(onnx_noise, seed=None) != call(onnx_noise, seed=None)
    zero, one = call(onnx_noise, seed=0), call(onnx_noise, seed=1)
    assert zero == call(onnx_noise, seed=0)
    assert len({*zero, *one}) == 4


@needs("onnxruntime", "onnx")
@fresh
def test_onnx_sessions_get_the_options_and_keep_the_users():
    import onnxruntime

    early = noise_session()
    with warns("onnxruntime.sessions came too late"):
        detsdk.lock(threads=3)
    del early
    own = onnxruntime.SessionOptions()
    own.intra_op_num_threads = 1
    for session, threads in (noise_session(), 3), (noise_session(sess_options=own), 1):
        options = session.get_session_options()
        assert (options.use_deterministic_compute, options.intra_op_num_threads) == (True, threads)
    assert detsdk.lock()


@needs("onnxruntime", "onnx")
@fresh
def test_a_second_lock_does_not_claim_the_first_ones_sessions():
    import onnxruntime

    detsdk.lock(1, threads=3)
    reused = onnxruntime.SessionOptions()
    session = noise_session(reused)
    assert detsdk.lock(2)
    assert control("onnxruntime.seed").state == "too-late"
    with warns("onnxruntime.sessions came too late"):
        assert not detsdk.lock(2, threads=4)
    session = noise_session(reused)
    assert session.get_session_options().intra_op_num_threads == 4
    assert set(states("onnxruntime").values()) == {"applied"}


@needs("onnxruntime", "onnx")
@fresh
def test_the_onnx_seed_is_really_read_back():
    import onnxruntime

    constructor = onnxruntime.InferenceSession.__init__
    with detsdk.lock(1):
        assert control("onnxruntime.seed").state == "pending"
        onnxruntime.set_seed(77)
        session = noise_session()
        assert control("onnxruntime.seed").state == "skipped"
    assert session
    assert onnxruntime.InferenceSession.__init__ is constructor


@needs("cv2")
@pytest.mark.parametrize("seed", [7, 2**32 - 1])
@fresh
def test_opencv_follows_the_seed_from_any_thread(seed):
    detsdk.lock(seed, threads=3)
    import cv2
    import numpy as np

    def draw():
        return cv2.randn(np.zeros(4), 0, 1).tolist()

    first = draw()
    assert cv2.getNumThreads() == 3
    assert set(states("opencv").values()) == {"applied"}
    detsdk.lock(8)
    assert draw() != first
    thread = threading.Thread(target=detsdk.lock, args=(seed,))
    thread.start()
    thread.join()
    assert draw() == first


@needs("cv2")
@fresh
def test_opencv_keeps_the_programs_count_unless_the_lock_names_one():
    import cv2

    own = os.cpu_count() + 1
    cv2.setNumThreads(own)
    assert detsdk.lock().threads != own == cv2.getNumThreads()
    assert detsdk.lock(threads=1).threads == 1 == cv2.getNumThreads()
