"""verify() and `detsdk verify` on the device."""

from pathlib import Path

import torch
from torch_support import require, sized, source_of

import detsdk
from detsdk._selftest.cases import check, lock

_SCRIPT = """\
import torch

torch.manual_seed(0)
values = torch.randn({count}, device="{device}")
places = torch.arange(len(values), device=values.device) % 4
totals = values.new_zeros(4).index_add_(0, places, values)
print(totals.tolist())
"""


def _script(device):
    count = sized(device, 1_000_000, 100)
    Path("totals.py").write_text(_SCRIPT.format(count=count, device=device))
    return "totals.py"


def _named(report, device):
    """What a report of a plain run says, which on a GPU must be the operation."""
    if report.ok and device == "cpu":
        return "it repeats on the CPU"
    assert not report.ok, "it did not vary"
    assert (report.divergence.kind, report.divergence.op) == ("kernel", "aten.index_add_"), str(
        report
    )
    return f"names {report.divergence.op}"


@check(fresh=True)
def plain_script(device):
    # Skipping the controls leaves the kernel as it is, and spares the search for a missing one.
    report = detsdk.verify_program(_script(device), runs=2, skip=["audit", "torch"])
    assert report.ok or report.divergence.line == 6, str(report)
    return _named(report, device)


@check("torch.algorithms", fresh=True)
def locked_script(device):
    report = detsdk.verify_program(_script(device), runs=2, skip=["audit"])
    assert report.ok, str(report)
    return report.protection


@check("torch.algorithms")
def function(device):
    values = source_of(device)(sized(device, 1_000_000, 100))
    places = torch.arange(len(values), device=device) % 4

    def totals():
        return values.new_zeros(4).index_add_(0, places, values)

    named = _named(detsdk.verify(totals, runs=8), device)
    with lock():
        report = detsdk.verify(totals, runs=8)
    assert report.ok, str(report)
    return named


@check()
def function_that_draws(device):
    ones = source_of(device)(1000)
    assert not detsdk.verify(torch.nn.functional.dropout, ones).ok
    report = detsdk.verify(torch.nn.functional.dropout, ones, reseed=True)
    assert report.ok, str(report)


@check()
def model_on_each_backend(device):
    require(device)
    model, images = torch.nn.Conv2d(16, 16, 3).to(device), source_of(device)(4, 16, 32, 32)
    checks = ["rerun", "rows", "batch-size", *sized(device, ["backend"], [])]
    report = detsdk.verify(model, images, checks=checks)
    assert report.ok, str(report)
    assert model.weight.device.type == device, "the model has been moved"
    found = {case.name: case.status for case in report.checks[-1].cases}
    if device == "cuda":
        for word in "cuDNN", "CUDA":
            assert any(word in name and found[name] != "skipped" for name in found), str(report)
        wrong = detsdk.verify(lambda x: model(x) + x.is_cuda, images, checks="backend")
        assert wrong.checks[-1].status == "different", str(wrong)
    return ", ".join(f"{name}: {status}" for name, status in found.items())
