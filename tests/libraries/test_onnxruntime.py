"""The lock in ONNX Runtime."""

from support import call, control, fresh, needs, states, warns

import detsdk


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
