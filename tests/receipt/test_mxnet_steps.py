"""The steps of MXNet."""

import numpy as np
import pytest
from support import fresh, needs
from support.steps import EVERYTHING, first_difference, parts_of, steps_of, unchanged_steps_of

import detsdk

X = np.random.RandomState(0).rand(12, 4).astype("float32")
Y = X.sum(1)


def _gluon(
    *, y=Y, rate=0.2, momentum=0.9, factor=1.0, prefix="net_", is_hybrid=False, validates=False
):
    detsdk.lock(0, threads=1, skip=["audit"])
    import mxnet as mx
    from mxnet.gluon import nn

    net = nn.HybridSequential(prefix)
    with net.name_scope():
        net.add(nn.Dense(6), nn.BatchNorm(momentum=momentum), nn.Dropout(rate), nn.Dense(1))
    net.initialize()
    net.hybridize(is_hybrid)
    schedule = mx.lr_scheduler.FactorScheduler(2, factor)
    options = {"learning_rate": 0.01, "lr_scheduler": schedule}
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", options)
    for n in 0, 4, 8:
        with mx.autograd.record():
            loss = mx.gluon.loss.L2Loss()(net(mx.nd.array(X[n : n + 4])), mx.nd.array(y[n : n + 4]))
        loss.backward()
        trainer.step(4)
        if validates:
            net(mx.nd.array(X)).wait_to_read()
    return [each.data().asnumpy().tobytes() for each in net.collect_params().values()]


@needs("mxnet")
@fresh
def test_a_regression_in_gluon_gets_its_step_and_part():
    detsdk.lock(0, threads=1, skip=["audit"])
    for is_hybrid in False, True:
        base = unchanged_steps_of(_gluon, is_hybrid=is_hybrid)
        assert [parts_of(each) for each in base] == [EVERYTHING] * 3
        assert "net_dense0_weight" in base[0].names["weights"]
        assert set(base[0].numbers) == {"loss", "gradient_norm", "learning_rate"}
        assert base[0].numbers["learning_rate"] == pytest.approx(0.01)
        for changes, wanted in [
            ({"y": Y[[*range(4), 5, 4, *range(6, 12)]]}, (2, "data")),
            ({"rate": 0.5}, (1, "loss")),
            ({"factor": 0.5}, (3, "weights")),
            ({"momentum": 0.5}, (1, "buffers")),
            ({"prefix": "renamed_", "validates": True}, None),
        ]:
            assert (
                first_difference(base, steps_of(_gluon, is_hybrid=is_hybrid, **changes)) == wanted
            )


@needs("mxnet")
@fresh
def test_a_module_has_steps():
    import mxnet as mx

    hidden = mx.sym.BatchNorm(mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2))
    module = mx.mod.Module(mx.sym.SoftmaxOutput(hidden, name="softmax"))
    training, validation = (mx.io.NDArrayIter(X, Y > 2, 4) for _ in range(2))
    found = steps_of(lambda: module.fit(training, validation, num_epoch=2))
    assert [parts_of(each) for each in found] == [EVERYTHING - {"loss"}] * 6
    assert found[0].parts["data"] == found[3].parts["data"]
