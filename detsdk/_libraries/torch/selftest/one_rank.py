"""A distributed job of one rank, on 127.0.0.1."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch_support import Training, are_equal, require, seeded

import detsdk
from detsdk._selftest.cases import SkipError, check, lock


@check(fresh=True)
def data_parallel(device):
    """One rank adds nothing up, so this shows only that the backend works under the lock."""
    require(device)
    backend = "nccl" if device == "cuda" else "gloo"
    if not (dist.is_available() and dist.is_backend_available(backend) and Path("/proc").exists()):
        raise SkipError(f"it needs Linux and {backend}")
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    os.environ.update(NCCL_RAS_ENABLE="0")
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    [control] = (each for each in lock().controls if each.name == "torch.nccl")
    assert control.state == "applied", control  # NCCL has yet to read the variable
    results = []
    for _ in range(2):
        with seeded(device):
            training = Training(device)
            training.model = torch.nn.parallel.DistributedDataParallel(training.model)
            results.append(training.run(3))
    assert are_equal(*results)
    report = detsdk.compare_ranks(training.model)
    dist.destroy_process_group()
    assert not report.differences, str(report)
    assert detsdk.status().ok, str(detsdk.status())
    return f"DistributedDataParallel repeats on {backend}"
