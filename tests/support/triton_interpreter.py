"""Triton's interpreter, with products and roundings like a GPU's. Import it before Triton."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

_GROUP = 16


def _converted(data, source, target, _=None):
    """The interpreter keeps bfloat16 as integers, and would round it towards zero."""
    if target == tl.bfloat16:
        return torch.tensor(data).bfloat16().view(torch.int16).numpy()
    return (data.astype(np.uint32) << 16).view(np.float32) if source == tl.bfloat16 else data


def _dot(_, left, right, start, precision, __):
    """A chain rounds after each term, and tensor cores after each group."""
    a, b = (_converted(e.data, e.dtype.scalar, tl.float32).astype(float) for e in (left, right))
    is_chain = precision.name == "IEEE" and left.dtype.scalar.primitive_bitwidth > 16
    terms, total = a.T[:, :, None] * b[:, None], start.data
    for term in terms if is_chain else terms.reshape(-1, _GROUP, *total.shape).sum(1):
        total = (total + term).astype(total.dtype)
    return interpreter.TensorHandle(total, start.dtype.scalar)


def _fma(_, x, y, z):
    exact = x.data.astype(float) * y.data + z.data
    return interpreter.TensorHandle(exact.astype(z.data.dtype), z.dtype.scalar)


def _patch_tensor(tensor, scope, original=interpreter._patch_lang_tensor):
    original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda x: x.handle.data.item())  # for NumPy 2.4


interpreter.InterpreterBuilder.create_dot = _dot
interpreter.InterpreterBuilder.create_fma = _fma
interpreter._convert_float = _converted
interpreter._patch_lang_tensor = _patch_tensor


def _argument(value):
    if type(value) is not float:
        return value
    return tl.tensor(interpreter.TensorHandle(np.array([value]), tl.float64), tl.float64)


class Gpu:
    """Stands in for one that is so small that large tiles pay off. `change` plants faults."""

    processors = 2

    def __init__(self, change=lambda variant: variant):
        self._change = change

    def empty(self, shape, dtype):
        return torch.full(shape, torch.nan, dtype=dtype)

    def prepare(self, variant, _):
        variant = self._change(variant)

        def launch(count, arguments):
            for name, value in zip(variant.program.arg_names, arguments):
                if name in variant.aligned.split():
                    assert not (value.data_ptr() % 16 if torch.is_tensor(value) else value % 8), (
                        name
                    )
            with np.errstate(all="ignore"):
                variant.program[count,](*map(_argument, arguments), **variant.constants)

        return launch
