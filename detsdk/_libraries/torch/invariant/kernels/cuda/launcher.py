"""Compiling a Triton program, and starting it.

Triton's own way takes longer than a step of decoding can spare, and compiles again by the values of
the arguments. Here the caller alone says what a variant may assume.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import triton

from detsdk._python.modules import loaded

torch = loaded("torch")
_POINTERS = {
    torch.float32: "*fp32",
    torch.bfloat16: "*bf16",
    torch.float16: "*fp16",
    torch.bool: "*i1",
}
#: In bytes for an address, and in elements for a size or a stride.
ADDRESS_UNIT, SIZE_UNIT = 16, 8
#: Takes the number of programs, and then the arguments that are not constants.
Launch = Callable[..., None]


class Variant(NamedTuple):
    """What a program is compiled for, apart from the types of its arguments."""

    program: Any
    constants: Mapping[str, object]
    #: The arguments that are multiples of their unit.
    aligned: str = ""
    warps: int = 4
    stages: int = 2


def compiled(variant: Variant, arguments: tuple[Any, ...], target: Any = None) -> Any:
    """The variant's machine code, for arguments of these types."""
    names, constants = variant.program.arg_names, dict(variant.constants)
    types, promises = dict.fromkeys(names, "constexpr"), {}
    for place, (name, value) in enumerate(zip(names, arguments)):
        if value is None:
            constants[name] = None
            continue
        is_tensor = isinstance(value, torch.Tensor)
        number = "fp64" if isinstance(value, float) else "i64"
        types[name] = _POINTERS[value.dtype] if is_tensor else number
        if name in variant.aligned.split():
            promises[place,] = [["tt.divisibility", ADDRESS_UNIT if is_tensor else SIZE_UNIT]]
    source = triton.compiler.ASTSource(variant.program, types, constants, promises)
    # The compiler would fuse a product and a sum in one variant, and not in another.
    options = {"num_warps": variant.warps, "num_stages": variant.stages, "enable_fp_fusion": False}
    return triton.compile(source, target, options)


def prepare(index: int, variant: Variant, arguments: tuple[Any, ...]) -> Launch:
    """A function that starts the variant on this GPU, in the caller's stream."""
    with torch.cuda.device(index):
        kernel = compiled(variant, arguments)
        try:
            kernel[1, 1, 1]  # which loads it
        except triton.OutOfResources:
            if variant.stages == 1:
                raise
            return prepare(index, variant._replace(stages=variant.stages - 1), arguments)
    unused = (None,) * len(variant.constants)
    handles = kernel.function, kernel.packed_metadata, None, None, None
    current, stream_of = torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream

    def launch(count: int, *arguments: Any) -> None:
        if current() == index:
            kernel.run(count, 1, 1, stream_of(index), *handles, *arguments, *unused)
        else:
            with torch.cuda.device(index):
                launch(count, *arguments)

    return launch
