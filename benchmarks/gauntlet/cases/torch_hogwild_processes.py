"""Trains one shared-memory weight matrix from three processes that read and update it without any
lock.

needs: torch
kind: detect
seeded: no
source: https://github.com/facebookresearch/fastText/issues/116
"""

import hashlib

import torch
import torch.multiprocessing as mp


def work(weights, x, y, ready):
    ready.wait()
    for step in range(1200):
        rows = slice(step % 16 * 4, step % 16 * 4 + 4)
        error = x[rows] @ weights - y[rows]  # culprit
        weights -= 0.002 * x[rows].T @ error  # culprit


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(1)
    weights = torch.randn(8, 4).share_memory_()
    context = mp.get_context("fork")
    ready = context.Barrier(3)
    workers = [
        context.Process(target=work, args=(weights, torch.randn(64, 8), torch.randn(64, 4), ready))
        for _ in range(3)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    print(hashlib.sha256(weights.numpy().tobytes()).hexdigest())
