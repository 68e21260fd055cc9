"""The models that an optimizer trains: the user's names for their tensors, and their state."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from detsdk._libraries.torch.readings import Reading, finish, pieces_of
from detsdk._python.modules import loaded
from detsdk._python.objects import instances_of

torch = loaded("torch")
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)
#: A search of all objects is slow. A program that keeps making models gets one in so many steps.
_FREE_SEARCHES, _STEPS_FOR_A_SEARCH = 20, 50
_SAMPLE, _WORTH_SAMPLING = 61, 1 << 14  # elements


def _wrapped_name(module: Any) -> str | None:
    if isinstance(module, _PARALLEL):
        return "module"
    return next((name for name in _WRAPPED if name in module._modules), None)


def unwrapped(module: Any) -> Any:
    """The model inside the wrappers of DDP, FSDP, checkpointing and `torch.compile`."""
    while name := _wrapped_name(module):
        module = module._modules[name]
    return module


def _layers(root: Any, seen: set[int]) -> list[tuple[str, Any]]:
    """Each layer that is not yet `seen`, after the prefix of its tensors' names."""
    found, waiting = [], [("", root)]
    while waiting:
        prefix, layer = each = waiting.pop()
        if layer is not None and id(layer) not in seen:
            seen.add(id(layer))
            found.append(each)
            if inside := list(layer._modules.items()):
                is_parallel = isinstance(layer, _PARALLEL)
                waiting += [
                    (prefix if is_parallel or name in _WRAPPED else f"{prefix}{name}.", child)
                    for name, child in inside
                ][::-1]
    return found


def label_of(model: Any) -> str:
    """What tells a model from another whose tensors have the same names."""
    variables = list(vars(sys.modules["__main__"]).items())
    names = (name for name, value in variables if value is model and not name.startswith("_"))
    return next(names, type(unwrapped(model)).__name__)


class Contents:
    """What some models hold now."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.layers: list[Any] = []
        #: By the tensor's id().
        self.names: dict[int, str] = {}
        self.buffers: list[Any] = []
        self.frozen: list[Any] = []
        seen: set[int] = set()
        named = [(root, own) for root in roots if (own := self._add(_layers(root, seen)))]
        if len(named) > 1 and len({*self.names.values()}) < len(self.names):
            counts = Counter[str]()
            for root, own in named:
                label = label_of(root)
                counts[label] += 1
                label += f" {counts[label]}" * (counts[label] > 1)
                self.names.update({key: f"{label}.{self.names[key]}" for key in own})

    def _add(self, layers: list[tuple[str, Any]]) -> list[int]:
        names, start = self.names, len(self.names)
        for prefix, layer in layers:
            self.layers.append(layer)
            for name, tensor in list(layer._parameters.items()):
                if tensor is not None and id(tensor) not in names:
                    names[id(tensor)] = prefix + name
                    if not tensor.requires_grad:
                        self.frozen.append(tensor)
            for name, tensor in list(layer._buffers.items()):
                is_new = tensor is not None and id(tensor) not in names
                if is_new and not isinstance(layer, torch.nn.modules.loss._Loss):
                    names[id(tensor)] = prefix + name
                    self.buffers.append(tensor)
        return list(names)[start:]


def shares_of(name: str, weight: Any, values: Any) -> Iterator[tuple[str, Any]]:
    """A weight's values or gradient, taken apart if FSDP has joined several weights into it."""
    shards = getattr(weight, "_shard_param_infos", None)
    if shards is None:
        yield name, values
        return
    for inner, shard in zip(weight._fqns, shards):
        if shard.in_shard:
            part = values[shard.offset_in_shard :][: shard.numel_in_shard]
            yield name.removesuffix("_flat_param") + inner, part


class Owners:
    """Finds the outermost modules that hold some weights, which the program need never call."""

    def __init__(self) -> None:
        self._roots: list[weakref.ref[Any]] = []
        self._searches = 0
        self._outermost: list[weakref.ref[Any]] = []

    def outermost(self) -> list[Any]:
        """All the outermost modules that the last search has found."""
        return [model for each in self._outermost if (model := each()) is not None]

    def of(self, weights: Sequence[Any], called: Sequence[Any], step: int) -> list[Any]:
        """The fewest models that hold as many of these weights as any do."""
        wanted = {id(each) for each in weights if isinstance(each, torch.nn.Parameter)}
        known = [root for each in self._roots if (root := each()) is not None]
        if self._searches >= _FREE_SEARCHES + step // _STEPS_FOR_A_SEARCH:
            return _covering(wanted, known, called)
        roots = _covering(wanted, known)
        if wanted <= {id(each) for root in roots for each in root.parameters()}:
            return roots
        self._searches += 1
        # One that is half built or half unpickled lacks its tables.
        modules = [each for each in instances_of(torch.nn.Module) if "_modules" in vars(each)]
        inner = {id(child) for each in modules for _, child in list(each._modules.items())}
        outermost = [each for each in modules if id(each) not in inner]
        self._outermost = list(map(weakref.ref, outermost))
        roots = _covering(wanted, outermost, called)
        self._roots = list(map(weakref.ref, roots))
        return roots


def _covering(wanted: set[int], roots: Sequence[Any], called: Sequence[Any] = ()) -> list[Any]:
    chosen, wanted, running = [], set(wanted), set(map(id, called))
    held = [(Contents([each]), each) for each in (*roots, *called)]

    def rank(entry: tuple[Contents, Any]) -> tuple[Any, ...]:
        """The collector lists objects in no fixed order, so the names break a tie."""
        names, is_idle = entry[0].names, running.isdisjoint(map(id, entry[0].layers))
        return -len(wanted & names.keys()), is_idle, -len(names), list(names.values())

    while held := [each for each in held if not wanted.isdisjoint(each[0].names)]:
        contents, root = min(held, key=rank)
        chosen.append(root)
        wanted -= contents.names.keys()
    return chosen


class FrozenWeights:
    """Digests frozen weights anew only if their version or a sample of their values has changed.

    The sample is for a moving average that is written through `.data`, which keeps no version.
    """

    def __init__(self) -> None:
        #: By id(): the weight, its version and sample, and its digest.
        self._known: dict[int, tuple[weakref.ref[Any], object, int]] = {}

    def begin(self, weights: Sequence[Any]) -> Reading:
        """Read the samples. A small weight is its own."""
        return Reading(list(map(sample_of, weights)))

    def digests(self, weights: Sequence[Any], samples: Reading) -> list[int]:
        """The digests of the whole weights, once the samples are finished."""
        digests, known, self._known = samples.digests, self._known, {}
        stale = []
        for number, weight in enumerate(weights):
            if weight.numel() > _WORTH_SAMPLING:
                state = weight.is_inference() or weight._version, digests[number]
                if (entry := known.get(id(weight))) and entry[0]() is weight and entry[1] == state:
                    self._known[id(weight)], digests[number] = entry, entry[2]
                else:
                    stale.append((number, weight, state))
        finish([whole := Reading([weight for _, weight, _ in stale])])
        for (number, weight, state), digest in zip(stale, whole.digests):
            self._known[id(weight)], digests[number] = (weakref.ref(weight), state, digest), digest
        return digests


def sample_of(weight: Any) -> Any:
    """A few of a large weight's elements, or all of a small one."""
    if weight.numel() <= _WORTH_SAMPLING or not (pieces := pieces_of(weight)):
        return weight
    piece = max(pieces, key=torch.numel)
    if not piece.is_contiguous():
        return piece[:: max(len(piece) // _SAMPLE, 1), ..., 0]
    # An odd stride visits other columns in each row.
    stride = max(piece.numel() // _SAMPLE - 1, 0) | 1
    return piece.as_strided((min(piece.numel(), _SAMPLE),), (stride,))
