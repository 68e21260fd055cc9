"""What the cases of batch invariance share."""

import contextlib
import time
import traceback
import warnings

import torch

import detsdk
from detsdk._selftest.cases import SkipError

FLOATS = torch.float32, torch.bfloat16, torch.float16
#: How much larger than plain torch's an error may be, since both are samples.
_SLACK = 1.1


@contextlib.contextmanager
def invariant():
    """A block with invariant operations, in which the slow kernels are a failure."""
    with warnings.catch_warnings(), detsdk.request_seeds([0]):
        warnings.simplefilter("error", detsdk.DeterminismWarning)
        yield


def short(dtype):
    return str(dtype).removeprefix("torch.")


def drawing(device, dtype=torch.float32):
    """A function that gives random tensors, which are the same in every process."""
    if device == "cuda" and not torch.cuda.is_available():
        raise SkipError("torch sees no GPU")
    generator = torch.Generator(device).manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator, device=device).to(dtype)


def misaligned(x):
    """The same values, one element past an aligned address."""
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


def padded(x, axis, before, after, fill=0, hole=0):
    """With padding at both ends of an axis, and `hole` more after its third place."""

    def block(length):
        return x.new_full((*x.shape[:axis], length, *x.shape[axis:][1:]), fill)

    head, tail = x.tensor_split([3], axis)
    return torch.cat([block(before), head, block(hole), tail, block(after)], axis)


def _difference(first, second):
    if first.shape != second.shape or first.dtype != second.dtype:
        return f"{first.dtype}{list(first.shape)} against {second.dtype}{list(second.shape)}"
    is_other = (first != second) & ~(first.isnan() & second.isnan())
    if not is_other.any():
        return None
    gap = (first.double() - second.double())[is_other].abs().max()
    where = is_other.nonzero()[0].tolist()
    return f"{int(is_other.sum())} of {first.numel()} differ, by up to {gap:.1e}, first at {where}"


def _error(result, exact):
    return ((result.double() - exact).norm() / exact.norm()).item()


class Findings:
    """Collects all that fails in a case, so that one run on a device shows it all."""

    def __init__(self):
        self._faults, self._compared, self._plain_varied, self._errors = [], 0, 0, []

    @contextlib.contextmanager
    def attempt(self, name):
        try:
            yield
        except Exception:  # noqa: BLE001  # it is reported at the end
            self._faults.append(f"{name}: {traceback.format_exc(-4)[-900:]}")

    def same(self, name, first, *others, block=invariant):
        """The functions must give the same bits with invariant operations."""
        with self.attempt(name):
            with block():
                expected, *results = (each() for each in (first, *others))
            assert not expected.isnan().all(), "the result is NaN"
            for number, (other, result) in enumerate(zip(others, results), 1):
                self._compared += 1
                if difference := _difference(expected, result):
                    self._faults.append(f"{name}, form {number}: {difference}")
                self._plain_varied += bool(_difference(first(), other()))

    def accurate(self, name, function, *inputs, slack=_SLACK):
        """The function must be as near to its result in float64 as it is in plain torch."""
        with self.attempt(name):
            exact = function(*(e.double() if e.is_floating_point() else e for e in inputs))
            plain = _error(function(*inputs), exact)
            with invariant():
                result = function(*inputs)
            own = _error(result, exact)
            self._errors.append(f"{name} {own:.1e} (plain {plain:.1e})")
            if not own <= slack * max(plain, torch.finfo(result.dtype).eps / 2):
                self._faults.append(f"{name}: an error of {own:.2e}, and plain has {plain:.2e}")

    def summary(self):
        """What was seen, in a few words. Raises if anything has failed."""
        counts = f"plain torch varies in {self._plain_varied} of {self._compared} comparisons"
        parts = [counts] * bool(self._compared) + self._errors
        if self._faults:
            raise AssertionError("\n".join([f"{len(self._faults)} faults", *self._faults, *parts]))
        return "; ".join(parts)


def times_of(device, *works, rounds=3):
    """The least seconds that each takes. They take turns, after one round to warm up."""
    spans = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, own in zip(works, spans):
            start = time.perf_counter()
            work()
            if device == "cuda":
                torch.cuda.synchronize()
            own.append(time.perf_counter() - start)
    return [min(each[1:]) for each in spans]
