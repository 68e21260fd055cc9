"""The digests and numbers of tensors as they are now, without waiting for a GPU until asked."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xxhash import xxh3_64_intdigest

from detsdk._libraries.torch import device_digests, host_digests, memory
from detsdk._python.modules import loaded

torch = loaded("torch")
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_DEVICES = ("cuda", "xpu")


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """A block whose operations neither autograd nor the program's modes and subclasses see."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


def is_on_device(tensor: Any) -> bool:
    """Whether it is digested where it is. Any other is brought to main memory."""
    return not tensor.is_cpu and tensor.device.type in _DEVICES


def pieces_of(tensor: Any) -> list[Any]:
    """The dense tensors that hold this process's share of its values."""
    if type(tensor) not in _PLAIN:
        if hasattr(tensor, "__tensor_flatten__"):  # DTensor, or a quantized weight
            inside = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
            return [piece for each in inside if torch.is_tensor(each) for piece in pieces_of(each)]
        if torch.nn.parameter.is_lazy(tensor) or tensor._python_dispatch:
            return []
    if tensor.layout is not torch.strided:
        if tensor.is_mkldnn:
            return [tensor.to_dense()]
        entries = (tensor if tensor.is_sparse else tensor.to_sparse_coo()).coalesce()
        return [entries._indices(), entries._values()]
    if tensor.is_quantized:
        return [tensor.dequantize()]
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_meta or (not tensor.untyped_storage().nbytes() and tensor.numel()):
        return []  # FSDP frees a weight's storage between its uses
    return [tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor]


def combined(digests: Sequence[int]) -> int:
    """One digest for several, whose order counts."""
    if len(digests) == 1:
        return digests[0]
    return xxh3_64_intdigest(struct.pack(f"<{len(digests)}Q", *digests))


class Reading:
    """Of some tensors. Make it in `unobserved()`, and pass it to `finish` before using it."""

    def __init__(self, tensors: Sequence[Any] = (), *, with_norm: bool = False) -> None:
        #: For each tensor, the digests of its pieces.
        self._digests: list[list[int]] = []
        #: What devices are computing, all as int64, and where each belongs.
        self.awaited: list[Any] = []
        self._places: list[tuple[list[tuple[int, int, int]], bool]] = []
        self._squares = 0.0
        self.is_on_device = False
        if tensors:
            self._read(tensors, with_norm)

    @classmethod
    def known(cls, digests: Sequence[int], *, is_on_device: bool) -> Reading:
        """One that an earlier process has made."""
        reading = cls()
        reading._digests, reading.is_on_device = [[each] for each in digests], is_on_device
        return reading

    def _read(self, tensors: Sequence[Any], with_norm: bool) -> None:
        groups: dict[object, list[tuple[int, int, Any]]] = {}
        for number, tensor in enumerate(tensors):
            pieces = pieces_of(tensor)
            self._digests.append([0] * len(pieces))
            for place, piece in enumerate(pieces):
                kind = (piece.device, piece.dtype) if is_on_device(piece) else None
                groups.setdefault(kind, []).append((number, place, piece))
        in_memory = groups.pop(None, [])
        for group in groups.values():
            self._begin(group, with_norm and host_digests.has_norm(group[0][2].dtype))
        results = host_digests.results_of([each[2] for each in in_memory], with_norm=with_norm)
        for (number, place, _), (digest, squares) in zip(in_memory, results):
            self._digests[number][place] = digest
            self._squares += squares

    def _begin(self, group: list[tuple[int, int, Any]], with_norm: bool) -> None:
        pieces = [piece for _, _, piece in group]
        results = device_digests.row_sums(pieces)
        if with_norm:
            wide = torch.promote_types(pieces[0].dtype, torch.float32)
            options = {} if wide == pieces[0].dtype else {"dtype": wide}  # since 2.4
            norms = torch._foreach_norm(pieces, 2, **options)
            results.append(torch.stack(norms).double().square().sum()[None].view(torch.int64))
        self.awaited.append(torch.cat(results) if len(results) > 1 else results[0])
        self._places.append(([(i, k, piece.nbytes) for i, k, piece in group], with_norm))
        self.is_on_device = True

    def receive(self, results: Sequence[memoryview]) -> None:
        """Take the bytes of all that was awaited."""
        for data, (places, with_norm) in zip(results, self._places):
            start = 0
            for number, piece, size in places:
                end = start + 8 * device_digests.rows_in(size)
                self._digests[number][piece] = device_digests.digest_of(data[start:end], size)
                start = end
            if with_norm:
                self._squares += struct.unpack("d", data[start:])[0]
        self.awaited, self._places = [], []

    @property
    def digests(self) -> list[int]:
        """One for each tensor."""
        return list(map(combined, self._digests))

    @property
    def norm(self) -> float:
        """The Euclidean norm of all their floats, if it was asked for."""
        return math.sqrt(self._squares)


class Number:
    """A real number, or a tensor that holds one. `finish` takes it like a `Reading`."""

    def __init__(self, number: Any) -> None:
        self.value = math.nan
        self.awaited: list[Any] = []
        for each in pieces_of(number)[:1] if torch.is_tensor(number) else [number]:
            if torch.is_tensor(each) and is_on_device(each):
                self.awaited = [each.to(torch.float64, copy=True).reshape(1).view(torch.int64)]
            else:
                self.value = float(each)

    def receive(self, results: Sequence[memoryview]) -> None:
        """Take the bytes of what was awaited."""
        self.value, self.awaited = struct.unpack("d", results[0])[0], []


def finish(begun: Iterable[Reading | Number]) -> None:
    """Fetch what devices have computed, with one wait for each device."""
    waiting = [each for each in dict.fromkeys(begun) if each.awaited]
    by_device: dict[Any, list[Any]] = {}
    for tensor in (tensor for each in waiting for tensor in each.awaited):
        by_device.setdefault(tensor.device, []).append(tensor)
    fetched = {}
    for tensors in by_device.values():
        data, start = memoryview(bytes(memory.contiguous_bytes(torch.cat(tensors).cpu()))), 0
        for tensor in tensors:
            fetched[id(tensor)] = data[start : (start := start + tensor.nbytes)]
    for each in waiting:
        each.receive([fetched[id(tensor)] for tensor in each.awaited])
