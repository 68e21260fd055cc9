"""Compiling a Triton program, and starting it on a GPU.

Triton's own way takes longer than a step of decoding can spare, and compiles again by the values of
the arguments. Here the caller alone says what a variant may assume.
"""

from __future__ import annotations

import functools
import math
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
#: Takes the number of programs, and the arguments that are not constants.
Launch = Callable[[int, tuple[Any, ...]], None]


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


@functools.lru_cache(1024)
def _contiguous(shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(shape), tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Gpu:
    """One device, which need not be the current one."""

    def __init__(self, device: Any) -> None:
        properties = torch.cuda.get_device_properties(device)
        self.name, self.capability = properties.name, (properties.major, properties.minor)
        self.processors = properties.multi_processor_count
        self._device, self._index, self._current = device, device.index, torch._C._cuda_getDevice
        self._allocate = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """Room for a result. Under the lock, `torch.empty` would also fill it with NaN."""
        if self._allocate and self._current() == self._index:
            return self._allocate(*_contiguous(shape), dtype)
        return torch.empty(shape, dtype=dtype, device=self._device)

    def prepare(self, variant: Variant, arguments: tuple[Any, ...]) -> Launch:
        """A function that starts the variant here, in the caller's stream."""
        index, current, stream_of = self._index, self._current, torch._C._cuda_getCurrentRawStream
        with torch.cuda.device(index):
            kernel = compiled(variant, arguments)
            try:
                kernel[1, 1, 1]  # which loads it
            except triton.OutOfResources:
                if variant.stages == 1:
                    raise
                return self.prepare(variant._replace(stages=variant.stages - 1), arguments)
        run, constants = kernel.run, (None,) * len(variant.constants)
        handles = kernel.function, kernel.packed_metadata, None, None, None  # and no hooks

        def launch(count: int, arguments: tuple[Any, ...]) -> None:
            if current() == index:
                run(count, 1, 1, stream_of(index), *handles, *arguments, *constants)
            else:
                with torch.cuda.device(index):
                    launch(count, arguments)

        return launch
