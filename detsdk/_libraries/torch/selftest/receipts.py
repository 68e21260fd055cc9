"""Receipts of training on the device, whose digests are made there."""

import torch
from torch_support import Training, are_equal, require

import detsdk
from detsdk._selftest.cases import check, lock

_PLANTED = 3


def _trained(device, receipt=None, *, is_changed=False):
    with lock(receipt=receipt):
        training = Training(device)
        training.run(_PLANTED - 1)
        if is_changed:
            next(training.model.parameters()).data.view(torch.int32)[0, 0, 0, 0] ^= 1 << 8
        return training.run(3)


@check()
def equal_and_changed(device):
    require(device)
    weights = _trained(device, "a.receipt")
    assert are_equal(weights, _trained(device)), "a receipt has changed the run's bits"
    _trained(device, "b.receipt")
    _trained(device, "c.receipt", is_changed=True)
    same, changed = (detsdk.compare("a.receipt", other) for other in ("b.receipt", "c.receipt"))
    assert same.ok, str(same)
    assert not changed.ok, str(changed)
    assert changed.divergence.step == _PLANTED, str(changed)
    return "two runs are equal, and one flipped bit is found at its step"
