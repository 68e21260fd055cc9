"""Lists torch's operations that depend on an instruction which Intel and AMD answer differently.

It finds the functions with such an instruction in libtorch_cpu, and runs torch's own samples of
every operation, forward and backward, with those functions switched on and off. It needs objdump
and expecttest. Run it for a new release of torch.
"""

from __future__ import annotations

import argparse
import ctypes
import itertools
import mmap
import re
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import detsdk

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plain", action="store_true", help="lock without portable")
parser.add_argument("--found", type=Path, help="keep the slow search's result in this file")
arguments = parser.parse_args()
detsdk.lock(0, portable=not arguments.plain, ops="warn", threads=1, skip=["audit"])

import torch  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

LIBRARY = Path(torch.__file__).parent / "lib/libtorch_cpu.so"
INSTRUCTIONS = r"\sv?(rcp|rsqrt)[ps]s |\s(fsin|fcos|fsincos|fptan|fpatan|f2xm1|fyl2x)"
RETURN, SAMPLES = b"\xc3", 12


def search() -> Iterator[str]:
    """Each function's offset."""
    command = f"objdump -d --no-show-raw-insn \"$0\" | LC_ALL=C grep -E '>:$|{INSTRUCTIONS}'"
    listing = subprocess.check_output(["sh", "-c", command, LIBRARY], text=True).splitlines()
    for line, following in zip(listing, listing[1:]):
        if line.endswith(">:") and not following.endswith(">:"):
            yield line.split()[0]


def entry_points() -> dict[int, bytes]:
    """The first byte of each such function, by its address, made writable."""
    kept = arguments.found
    offsets = kept.read_text().split() if kept and kept.exists() else list(search())
    if kept:
        kept.write_text("\n".join(offsets))
    maps = Path("/proc/self/maps").read_text()
    base = min(int(each, 16) for each in re.findall(rf"(?m)^(\w+)-.*{LIBRARY.name}$", maps))
    addresses = [base + int(offset, 16) for offset in offsets]
    rights = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    for address in addresses:
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(address & -mmap.PAGESIZE), 1, rights):
            sys.exit("The library's code cannot be made writable.")
    return {address: ctypes.string_at(address, 1) for address in addresses}


def results(operation: Any, dtype: Any) -> list[object]:
    found: list[object] = []
    torch.manual_seed(0)
    has_backward = operation.supports_autograd and dtype in operation.backward_dtypes
    samples = operation.sample_inputs("cpu", dtype, requires_grad=has_backward)
    try:
        for sample in itertools.islice(samples, SAMPLES):
            given = tensors((sample.input, sample.args))
            outputs = tensors(operation(sample.input, *sample.args, **sample.kwargs))
            sums = [each.sum().abs() for each in outputs if each.requires_grad]
            inputs = [each for each in given if each.requires_grad]
            if sums and inputs:
                outputs += tensors(torch.autograd.grad(sums, inputs, allow_unused=True))
            found += [repr(each.detach().flatten().tolist()) for each in outputs]
    except Exception as error:  # noqa: BLE001  # it is compared like any result
        found.append(type(error))
    return found


def tensors(tree: Any) -> list[Any]:
    leaves = filter(torch.is_tensor, tree_leaves(tree))
    return [each if each.layout == torch.strided else each.to_dense() for each in leaves]


def main() -> None:
    warnings.simplefilter("ignore")
    entries, culprits, count = entry_points(), [], 0
    for operation in op_db:
        for dtype in {torch.float32, torch.float64, torch.complex64} & set(operation.dtypes):
            count, expected = count + 1, results(operation, dtype)
            for address in entries:
                ctypes.memmove(address, RETURN, 1)
            without = results(operation, dtype)
            for address, first_byte in entries.items():
                ctypes.memmove(address, first_byte, 1)
            if without != expected == results(operation, dtype):
                culprits.append(f"{operation.full_name} {dtype}")
                print(culprits[-1], flush=True)
    print(f"{len(culprits)} of {count} depend on one of {len(entries)} functions.")
    sys.exit(bool(culprits))


main()
