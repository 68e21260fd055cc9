"""The lock's settings, seen in what the device computes."""

import warnings

import torch
from torch_support import are_equal, gradients, require, source_of

import detsdk
from detsdk._selftest.cases import SkipError, check, lock


def _errors(device):
    """How far a product and a convolution are from float64's."""
    rand, errors = source_of(device), []
    for function, inputs in (
        (torch.matmul, (rand(256, 256), rand(256, 256))),
        (torch.nn.functional.conv2d, (rand(8, 64, 32, 32), rand(64, 64, 3, 3))),
    ):
        exact = function(*(each.double() for each in inputs))
        errors.append(((function(*inputs) - exact).norm() / exact.norm()).item())
    return errors


@check("torch.tf32")
def tf32(device):
    require(device)
    with lock(tf32=True):
        on = _errors(device)
        with lock(tf32=False):
            off = _errors(device)
    assert max(off) < 2e-5, off
    if min(on) < 1e-4:
        raise SkipError("this device does not use TF32")
    return f"errors of {min(on):.0e} with TF32, and {max(off):.0e} without"


@check("torch.fill-memory")
def fills_memory(device):
    require(device)
    torch.ones(1000, device=device)  # what the allocator hands out next
    with lock(fill_memory=False):
        assert not torch.empty(1000, device=device).isnan().all()
    with lock(fill_memory=True):
        assert torch.empty(1000, device=device).isnan().all()


@check("torch.cudnn")
def cudnn_off(device):
    images = source_of(device)(2, 3, 8, 8)
    if not torch.backends.cudnn.is_acceptable(images):
        raise SkipError("cuDNN does not serve this device")
    with lock(cudnn=False):
        backend = torch._C._select_conv_backend(images, images, None, [1], [0], [1], False, [0], 1)
    assert "Cudnn" not in str(backend), backend
    return f"convolutions use {backend.name}"


@check("torch.tunable-op", fresh=True)
def tunable_op(device):
    require(device)
    if device != "cuda" or not hasattr(torch.cuda, "tunable"):
        raise SkipError("TunableOp does not serve this device")
    rand = source_of(device)
    for is_tuning in False, True:
        torch.cuda.tunable.enable(is_tuning)
        rand(64, 64) @ rand(64, 64)
        assert bool(torch.cuda.tunable.get_results()) == is_tuning
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", detsdk.DeterminismWarning)
            [control] = (each for each in lock().controls if each.name == "torch.tunable-op")
        assert control.ok != is_tuning, control
    return "reported while it times kernels, and only then"


@check("torch.algorithms")
def refuses_what_cannot_repeat(device):
    values = source_of(device)(4)
    places = torch.zeros(4, dtype=torch.int64, device=device)
    with lock():
        try:
            values.clone().put_(places, values)
        except RuntimeError as error:
            refusal = str(error)
        else:
            refusal = "it ran"
    assert "deterministic" in refusal, refusal


@check(fresh=True)
def lock_after_the_device_has_started(device):
    rand = source_of(device)
    inputs = rand(64, 4096), rand(4096, 64)
    gradients(torch.matmul, *inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", detsdk.DeterminismWarning)
        [control] = (each for each in lock().controls if each.name == "torch.cublas-workspace")
    try:
        assert are_equal(gradients(torch.matmul, *inputs), gradients(torch.matmul, *inputs))
    except RuntimeError as error:
        if "CUBLAS_WORKSPACE_CONFIG" not in str(error):
            raise
        is_late = True
    else:
        is_late = False
    assert control.ok != is_late, f"torch refuses: {is_late}, but the report says {control.state}"
    return "too late for cuBLAS, and reported so" if is_late else "not too late"
