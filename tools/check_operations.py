"""Runs torch's own samples of every operation and layer under the invariant operations.

Each must give what plain torch gives, or be refused. Its bits must not follow the route that it
takes, the layout of its inputs or the thread count. It needs expecttest. Run it for a new release
of torch, and once for each ATEN_CPU_CAPABILITY.
"""

from __future__ import annotations

import argparse
import collections
import copy
import itertools
import random
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_utils import noncontiguous_like
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_map_only

from detsdk import DetsdkError
from detsdk._libraries.torch.invariant.threads import invariant_here

Tensor, Call = torch.Tensor, Callable[..., Any]
TOLERANCES = {torch.bfloat16: 4e-2, torch.float16: 5e-3, torch.float64: 1e-9}
#: They give unwritten memory, read beyond their input, need a GPU, or are meant to differ.
LEFT_OUT = re.compile("empty|resize_|partial_views|jiterator|multinomial")
#: They look at their input's memory.
BY_LAYOUT = re.compile("as_strided|view")
LENGTH = 2053


class FaultError(Exception):
    """What is wrong with an operation."""


def tensors(value: Any) -> list[Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


def is_float(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def mapped(change: Call, value: Any) -> Any:
    return tree_map_only(Tensor, lambda x: change(x) if x.layout is torch.strided else x, value)


def plainly(function: Call, arguments: Any, change: Call = torch.clone) -> Any:
    args, kwargs = mapped(change, arguments)
    torch.manual_seed(0)
    return function(*args, **kwargs)


def invariantly(function: Call, arguments: Any, change: Call = torch.clone) -> Any:
    args, kwargs = mapped(change, arguments)
    torch.manual_seed(0)
    with invariant_here():
        return function(*args, **kwargs)


def expect(what: str, found: Any, wanted: Any, tolerance: float = 0) -> None:
    for ours, theirs in itertools.zip_longest(tensors(found), tensors(wanted)):
        scale = 1.0
        if tolerance and is_float(theirs) and theirs.layout is torch.strided and theirs.numel():
            scale += theirs.detach().abs().double().nan_to_num(0, 0, 0).max().item()
        limits = {"rtol": tolerance, "atol": tolerance * scale}
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **limits)
        except (AssertionError, TypeError) as error:
            raise FaultError(f"{what}: {' '.join(str(error).split())[:170]}") from None


def with_gradients(function: Call) -> Call:
    def run(*args: Any, **kwargs: Any) -> Any:
        inputs = [each for each in tensors((args, kwargs)) if each.requires_grad]
        result = function(*args, **kwargs)
        outputs = [each for each in tensors(result) if each.requires_grad]
        weights = [torch.arange(e.numel()).view(e.shape).remainder(3).to(e) for e in outputs]
        return result, torch.autograd.grad(outputs, inputs, weights, allow_unused=True)

    return run


def recording(x: Tensor) -> Tensor:
    return x.detach().clone().requires_grad_(x.requires_grad)


def check_call(function: Call, arguments: Any, dtype: Any, keeps_layout: bool = False) -> None:
    """Compare one call with torch's, and its routes with each other."""
    tolerance = TOLERANCES.get(dtype, 1e-4)
    with torch.no_grad():
        wanted, found = plainly(function, arguments), invariantly(function, arguments)
        try:
            expect("value", found, wanted, tolerance)
        except FaultError:  # torch may be the one that is off, by rounding each step to a half
            if dtype not in (torch.bfloat16, torch.float16):
                raise
            wide = plainly(function, arguments, lambda x: x.float() if x.dtype is dtype else x)
            expect("value", found, mapped(lambda x: x.to(dtype), wide), tolerance)
            return
        for ours, theirs in zip(tensors(found), tensors(wanted)):
            if theirs.layout is torch.strided and theirs.is_contiguous() > ours.is_contiguous():
                raise FaultError("the result is not contiguous")
        if not keeps_layout:
            expect("layout", invariantly(function, arguments, noncontiguous_like), found)
    with torch.inference_mode():
        expect("inference mode", invariantly(function, arguments), found)
    if any(each.requires_grad for each in tensors(arguments)):
        try:
            gradients = plainly(with_gradients(function), arguments, recording)[1]
        except (RuntimeError, ValueError):  # it has none
            return
        result, ours = invariantly(with_gradients(function), arguments, recording)
        expect("with gradients", result, found)
        expect("gradient", ours, gradients, 4 * tolerance)


def check_writing(op: Any, arguments: Any) -> None:
    """The forms that write to a tensor give the same bits as the one that returns."""
    args, kwargs = arguments = mapped(Tensor.detach, arguments)
    found = invariantly(op, arguments)
    forms = {"in place": (op.inplace_variant, arguments)}
    if op.supports_out and tensors(found):
        out = mapped(lambda x: x.new_empty(0), found)
        forms["out="] = op, (args, {**kwargs, "out": out})
    for what, (form, given) in forms.items():
        try:
            plain = plainly(form, given)
        except (RuntimeError, TypeError):  # it has no such form, or none for these arguments
            continue
        shapes = [e.shape for e in (tensors(args)[:1] if what == "in place" else tensors(plain))]
        if [each.shape for each in tensors(found)] != shapes:
            continue
        written = invariantly(form, given)
        if [e.dtype for e in tensors(written)] == [e.dtype for e in tensors(found)]:
            expect(what, written, found)


def check_places(op: Any, dtype: Any) -> None:
    """An element has the same bits in a vector, in scalar code, alone and on any thread."""
    torch.manual_seed(0)
    count = 1 + isinstance(op, BinaryUfuncInfo)
    values = [torch.randn(LENGTH, dtype=torch.complex64) * 3 for _ in range(count)]
    values = [each.to(dtype) if dtype.is_complex else each.real.to(dtype) for each in values]
    values[0][::2] = values[0][::2].abs() / 4
    options = op.sample_kwargs("cpu", dtype, values[0])[0]
    seconds = [[each] for each in (values[1], 0.3, 3, torch.tensor(1.7))] if count == 2 else [[]]
    lists = [[values[0], *each] for each in seconds] + [[1.3, values[0]]] * (count - 1)
    for operands in lists:
        arguments = operands, options
        try:
            plainly(op, arguments)
        except Exception:  # noqa: BLE001  # it does not take these
            continue
        whole, what = invariantly(op, arguments), str([getattr(e, "ndim", e) for e in operands])
        changes = {
            "scalar code": (noncontiguous_like, lambda x: x),
            "a short vector": (lambda x: x[3:10] if x.dim() else x,) * 2,
            "a long vector": (lambda x: x.repeat(17) if x.dim() else x,) * 2,
        }
        for name, (before, after) in changes.items():
            torch.set_num_threads(3 if name == "a long vector" else 1)
            expect(f"{name} {what}", invariantly(op, arguments, before), mapped(after, whole))
        for place in range(12):
            alone = lambda x, place=place: x[place : place + 1] if x.dim() else x  # noqa: E731
            expect(f"alone {what}", invariantly(op, arguments, alone), mapped(alone, whole))
    torch.set_num_threads(1)


def fails(run: Call, function: Call, arguments: Any) -> bool:
    try:
        run(function, arguments, lambda x: x)
    except Exception:  # noqa: BLE001  # any error will do
        return True
    return False


def check_error(function: Call, arguments: Any) -> None:
    if fails(plainly, function, arguments) and not fails(invariantly, function, arguments):
        raise FaultError(f"it accepts {mapped(lambda x: (x.dtype, *x.shape), arguments)}")


def some(samples: Any, count: int) -> list[Any]:
    samples = list(samples)
    return random.Random(0).sample(samples, min(count, len(samples)))


def checks_of_operation(op: Any, dtype: Any, count: int) -> Iterator[tuple[Any, ...]]:
    if dtype not in op.supported_dtypes("cpu") or LEFT_OUT.search(op.full_name):
        return
    has_gradients = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    has_gradients &= op.name != "msort"  # torch's own order of equal values is not stable
    is_random = "wrapper_set_seed" in getattr(getattr(op.op, "__code__", None), "co_names", ())
    for sample in some(op.sample_inputs("cpu", dtype, requires_grad=has_gradients), count):
        arguments = (sample.input, *sample.args), sample.kwargs
        keeps_layout = is_random or bool(BY_LAYOUT.search(op.name))
        yield check_call, op, arguments, dtype, keeps_layout
        if not keeps_layout:
            yield check_writing, op, arguments
    if isinstance(op, (UnaryUfuncInfo, BinaryUfuncInfo)) and not is_random:
        yield check_places, op, dtype
    if dtype is torch.float32 and op.error_inputs_func:
        for sample in (each.sample_input for each in op.error_inputs("cpu")):
            yield check_error, op, ((sample.input, *sample.args), sample.kwargs)


def checks_of_layer(info: Any, dtype: Any, count: int) -> Iterator[tuple[Any, ...]]:
    if dtype not in info.dtypes and dtype is not torch.bfloat16:
        return
    samples = info.module_inputs_func(info, "cpu", dtype, requires_grad=True, training=False)
    for sample in some(samples, count):
        made, given = sample.constructor_input, sample.forward_input
        layer = info.module_cls(*made.args, **made.kwargs).to(dtype).eval()
        arguments = given.args, given.kwargs
        try:
            plainly(copy.deepcopy(layer), arguments)
        except RuntimeError:  # torch lacks it for this type
            continue
        yield check_call, layer, arguments, dtype


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--types", default="float32,bfloat16,float16,float64,complex64,int64")
    parser.add_argument("--samples", type=int, default=12, help="for each operation and type")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    subjects = [(each.full_name, each, checks_of_operation) for each in op_db]
    subjects += [(each.name, each, checks_of_layer) for each in module_db]
    counts: collections.Counter[str] = collections.Counter()
    for kind, (name, subject, checks_of) in itertools.product(options.types.split(","), subjects):
        if not re.search(options.pattern, name):
            continue
        findings: dict[str, str] = {}
        for check, *arguments in checks_of(subject, getattr(torch, kind), options.samples):
            try:
                check(*arguments)
                counts["passed"] += 1
            except DetsdkError as error:
                counts["refused"] += 1
                findings["refused"] = str(error).partition(". ")[0]
            except Exception as error:  # noqa: BLE001  # it is reported
                counts["faulty"] += 1
                findings[f"FAULT {check.__name__}"] = f"{error!r:.220}"
        for verdict, text in findings.items():
            print(f"{verdict} {name} {kind}: {text}", flush=True)
    print(dict(counts))
    return int(counts["faulty"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
