"""Digests and norms of tensors in main memory, at the speed at which it can be read."""

from __future__ import annotations

import _thread
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from detsdk._libraries.torch import memory
from detsdk._python.modules import loaded

torch = loaded("torch")
#: The norm reads each block while the digest has left it in the cache.
_BLOCK_BYTES = 1 << 20
#: From these sizes on, a tensor is worth handing to a thread, and a thread is worth starting.
_LARGE_BYTES, _BYTES_FOR_A_THREAD = 1 << 17, 1 << 22
_MOST_THREADS = 8
#: A digest, and the sum of the squares if that is wanted.
Result = tuple[int, float]
_Job = tuple[int, Any, bool]


def has_norm(dtype: Any) -> bool:
    """Whether torch takes the norm of this type."""
    return bool(dtype.is_complex or (dtype.is_floating_point and torch.finfo(dtype).bits > 8))


def _result_of(data: Any, with_norm: bool) -> Result:
    """Of bytes, which for the norm are float32. Both calls let other threads run."""
    digest, squares = xxh3_64(), 0.0
    if not with_norm:
        digest.update(data)
        return digest.intdigest(), squares
    numbers: Any = np.frombuffer(data, np.float32)
    size = _BLOCK_BYTES // 4
    for start in range(0, len(numbers), size):
        digest.update(block := numbers[start : start + size])
        squares += float(np.vdot(block, block))  # unlike `dot`, it does not warn of an overflow
    return digest.intdigest(), squares


def results_of(tensors: Sequence[Any], *, with_norm: bool) -> list[Result]:
    """Read dense tensors, with as many threads as torch itself may use."""
    results, large = list[Result](), list[_Job]()
    for number, tensor in enumerate(tensors):
        is_in_place = tensor.is_cpu and tensor.is_contiguous()
        own = tensor if is_in_place else tensor.contiguous().cpu()
        data = memory.contiguous_bytes(own)
        if with_norm and own.dtype is not torch.float32 and has_norm(own.dtype):
            wide = torch.promote_types(own.dtype, torch.float32)
            norm = torch.linalg.vector_norm(own, dtype=wide).item()
            results.append((xxh3_64_intdigest(data), norm * norm))
        elif is_in_place and len(data) >= _LARGE_BYTES:  # copies are not kept
            large.append((number, data, with_norm and own.dtype is torch.float32))
            results.append((0, 0.0))
        elif with_norm and own.dtype is torch.float32:
            results.append(_result_of(data, True))
        else:
            results.append((xxh3_64_intdigest(data), 0.0))
    if large:
        _share_out(large, results)
    return results


def _share_out(jobs: list[_Job], results: list[Result]) -> None:
    """The threads end with the work, so none is there at a fork, and they take no seed."""
    jobs.sort(key=lambda job: -len(job[1]))
    waiting: Iterator[_Job] = iter(jobs)
    errors, running = list[Exception](), []

    def work(done: Any) -> None:
        try:
            for number, data, with_norm in waiting:
                results[number] = _result_of(data, with_norm)
        except Exception as error:  # noqa: BLE001  # raised by the thread that waits
            errors.append(error)
        finally:
            done.release()

    def taken() -> Any:
        (lock := _thread.allocate_lock()).acquire()
        return lock

    worth = sum(len(data) for _, data, _ in jobs[1:]) // _BYTES_FOR_A_THREAD
    with contextlib.suppress(RuntimeError):  # at the limit of threads, the others do the work
        for _ in range(min(worth, torch.get_num_threads() - 1, _MOST_THREADS - 1)):
            _thread.start_new_thread(work, (done := taken(),))
            running.append(done)
    work(taken())
    for each in running:
        each.acquire()
    if errors:
        raise errors[0]
