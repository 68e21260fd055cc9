"""The lock in MXNet."""

import math
import os

import pytest
from support import (
    call,
    control,
    fresh,
    needs,
    states,
    warns,
)

import detsdk

pytestmark = needs("mxnet")


@pytest.mark.parametrize("seed", [0, 2**32 - 1])
@fresh
def test_the_stream_is_that_of_mxnets_own_seed_call(seed):
    detsdk.lock(seed)
    import mxnet as mx

    def draw():
        return mx.nd.random.normal(shape=4).asnumpy().tolist()

    locked = draw()
    mx.random.seed(seed)
    assert draw() == locked
    detsdk.lock(5)
    assert draw() != locked
    assert set(states("mxnet").values()) == {"applied"}
    assert os.environ["MXNET_ENFORCE_DETERMINISM"] == "1"
    assert os.environ["MXNET_CUDNN_AUTOTUNE_DEFAULT"] == "0"


@fresh
def test_a_late_lock_cures_the_saturating_sum():
    import mxnet as mx

    peaked = mx.nd.full((65536, 2), -17)
    peaked[0] = 0
    right = -math.log1p(65535 * math.exp(-17))
    assert mx.nd.log_softmax(peaked, axis=0)[0, 0].asscalar() == 0
    detsdk.lock(skip=["threads"])
    assert mx.nd.log_softmax(peaked, axis=0)[0, 0].asscalar() == pytest.approx(right, rel=1e-3)


def gradients(threads):
    detsdk.lock(0, threads=threads)
    import mxnet as mx
    import threadpoolctl

    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "openmp"]
    assert [pool["num_threads"] for pool in pools] == [threads]
    assert detsdk.status()
    net = mx.gluon.nn.Conv2D(8, 3)
    net.initialize()
    with mx.autograd.record():
        loss = net(mx.nd.random.normal(shape=(32, 3, 16, 16))) ** 2
    loss.backward()
    return net.weight.grad().asnumpy().tolist()


def test_the_count_reaches_the_engine_whatever_the_machine_has():
    assert call(gradients, threads=4) == call(gradients, threads=4) != call(gradients, threads=1)


@fresh
def test_threads_after_the_import_are_too_late_each_time():
    import mxnet  # noqa: F401

    count = os.cpu_count() + 1
    with warns(f"mxnet.threads came too late.*before `import mxnet` to get {count}"):
        detsdk.lock(threads=count)
    detsdk.lock(threads=count)
    assert control("mxnet.threads").state == "too-late"


@fresh
def test_mxnets_own_count_is_no_problem_when_none_was_asked_for():
    import mxnet  # noqa: F401

    os.environ["MKL_NUM_THREADS"] = str(os.cpu_count() + 1)  # any default but MXNet's
    assert detsdk.lock(0, strict=True)
    assert control("mxnet.threads").state == "too-late"


@fresh
def test_a_with_block_says_that_the_seed_stays():
    import mxnet  # noqa: F401

    with warns("mxnet.seed was not restored"), detsdk.lock(1, skip=["threads"]):
        pass
    assert "MXNET_SAFE_ACCUMULATION" not in os.environ


def test_mxnet_workers_differ_and_repeat_whatever_their_count(assert_repeats):
    source = """
        import mxnet as mx
        from mxnet.gluon import data

        class Noise(data.Dataset):
            def __len__(self):
                return 8
            def __getitem__(self, index):
                return [*draw(), float(mx.nd.random.uniform(dtype="float64").asscalar())]

        loader = data.DataLoader(Noise(), 2, num_workers=int((sys.argv + [2])[1]), batchify_fn=list)
        show(all=[list(loader), list(loader)])
    """
    assert_repeats(source, again_with=[3])
