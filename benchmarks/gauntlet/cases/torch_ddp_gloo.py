"""Trains on two spawned gloo ranks over loopback, each of which draws its own initial weights,
input noise and dropout.

needs: torch
kind: fixable
seeded: yes
source: https://github.com/huggingface/transformers/issues/31412
"""

import hashlib
import os
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


def train(rank, store):
    dist.init_process_group(
        "gloo", init_method=store, rank=rank, world_size=2, timeout=timedelta(seconds=120)
    )
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Linear(6, 16), nn.Dropout(0.5), nn.Linear(16, 1))
    )
    x = torch.sin(torch.arange(32 * 6.0)).reshape(32, 6)[rank::2]
    for step in range(4):
        noise = torch.randn_like(x)
        model.zero_grad()
        (model(x + 0.1 * noise) - x[:, :1]).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.05 * parameter.grad
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    torch.save((weights, noise), f"rank{rank}.pt")
    dist.barrier()
    del model
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.spawn(train, args=(Path("rendezvous").resolve().as_uri(),), nprocs=2)
    (weights0, noise0), (weights1, noise1) = torch.load("rank0.pt"), torch.load("rank1.pt")
    assert torch.equal(weights0, weights1), "replicas drifted apart"
    assert not torch.equal(noise0, noise1), "ranks repeat each other's augmentations"
    print(hashlib.sha256(weights0.numpy().tobytes()).hexdigest())
