"""Snapshots of the device's generators."""

import copy

import torch
from torch_support import Training, are_equal, require

import detsdk
from detsdk._selftest.cases import check, lock


@check(fresh=True)
def device_starts_inside_verify(device):
    require(device)
    report = detsdk.verify(lambda: torch.rand(3, device=device), reseed=True)
    assert report.ok, str(report)


@check("torch.seed", fresh=True)
def snapshots(device):
    require(device)
    lock()
    for moment in "before the device has started", "after":
        state = detsdk.snapshot()
        first = torch.rand(3, device=device)
        detsdk.restore(state)
        assert torch.equal(torch.rand(3, device=device), first), moment
    training = Training(device)
    training.run(2)
    parts = training.model, training.optimizer
    saved, state = copy.deepcopy([each.state_dict() for each in parts]), detsdk.snapshot()
    unbroken = training.run(3)

    def resumed(*, is_restored):
        again = Training(device)
        for part, values in zip((again.model, again.optimizer), copy.deepcopy(saved)):
            part.load_state_dict(values)
        if is_restored:
            detsdk.restore(state)
        return again.run(3)

    assert not are_equal(resumed(is_restored=False), unbroken)
    assert are_equal(resumed(is_restored=True), unbroken)
    assert detsdk.status().ok, str(detsdk.status())
    return "a resumed run equals the unbroken one, and only with its snapshot"
