"""The capability `layers`: watching a model compute, and handing it other values on the way."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from detsdk._contracts import Capability

if TYPE_CHECKING:
    from detsdk._contracts.rounding import Rounding


@dataclass(frozen=True)
class LayerCall:
    """One call of a layer, a node or an operation, with what it takes to make it again."""

    #: The library's name, as in its manifest.
    library: str
    #: As a report shows it.
    name: str
    #: The library's own object, which must not be changed. For a graph, its `GraphNode`.
    handle: Any
    #: Copies of what it was given, in the library's own types. A node's are in `kwargs`, by name.
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    #: What it gave, as a NumPy array of floats.
    output: Any = None


@dataclass(frozen=True)
class GraphNode:
    """A node of a model that is a graph."""

    #: The user's session or net.
    runner: Any
    #: The model as the user gave it, or None if the library cannot give it back.
    model: Any
    #: The names of the tensors that enter and leave the node, without weights.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: The nodes of `model` between those, in order. Several, if the library has fused them.
    nodes: tuple[Any, ...] = ()


@dataclass(frozen=True)
class WrongLayer:
    """The first place at which two ways of computing a model part, in each of them."""

    #: The calls from the last values that agree to the first that do not. Mostly there is one.
    #: Either is empty if that side's layers cannot be seen.
    tested: tuple[LayerCall, ...]
    trusted: tuple[LayerCall, ...]
    #: As |a - b| / |b|: the error on equal inputs, the inputs' own, and the most that is rounding.
    added: float | None
    handed: float | None
    limit: float | None


@dataclass(frozen=True)
class Shortcut:
    """A way in which a runtime trades accuracy for speed, by design, and has done so in a layer."""

    cause: str
    fix: str
    #: The error that it has added to the layer's output.
    error: float


@dataclass(frozen=True)
class Computed:
    """One array that a model has just computed."""

    #: The layer or node, as a report shows it.
    name: str
    #: The layer's path with dots, such as "blocks.2.norm". A hint for pairing, which may be empty.
    scope: str
    #: The operation, if `name` is of a layer that has several.
    operation: str | None
    #: NumPy floats, which may share the library's memory. None for an array of anything else.
    values: Any
    rounding: Rounding
    #: What stands for the array while it lives, and the same for the arrays that it was made from.
    key: Hashable
    inputs: Sequence[Hashable]
    #: Valid only while the watcher is being told.
    call: Callable[[], LayerCall]
    can_replace: bool = True
    #: Whether it comes from a whole layer, so that there may be unseen operations before it.
    is_whole_layer: bool = False
    shortcut: Shortcut | None = None


class Keys:
    """Keys for arrays that have nothing better than an id, which a later array may get again."""

    def __init__(self) -> None:
        self._keys: dict[int, tuple[Callable[[], Any], object]] = {}

    def of(self, array: Any) -> Hashable:
        if id(array) not in self._keys or self._keys[id(array)][0]() is not array:
            try:
                self._keys[id(array)] = weakref.ref(array), object()
            except TypeError:  # its type has no weak references
                self._keys[id(array)] = (lambda: array), object()
        return self._keys[id(array)][1]


class Watcher(Protocol):
    """Who is told of each array in one run of a model."""

    #: 0 asks for the model in its plainest form. Higher ones, for more of its fusing and compiling.
    depth: int
    #: Whether `Computed.call` will be used, so that inputs must be copied before they change.
    keeps_inputs: bool
    #: Whether a layer that would take a `Shortcut` is to compute without it.
    avoids_shortcuts: bool
    #: For what a library prepares once for all the runs of this model.
    cache: dict[Hashable, Any]

    @property
    def is_listening(self) -> bool:
        """False in other threads, and while it is `muted()`."""

    def muted(self) -> AbstractContextManager[object]:
        """A context for work that is reported as a whole, and not by the library below."""

    def knows(self, key: Hashable) -> bool:
        """Whether an array was computed in this run, unlike a weight or an argument."""

    def rename(self, key: Hashable, new: Hashable) -> None:
        """Note the key of the array that has taken another's place."""

    def tell(self, computed: Computed) -> Any:
        """None, or NumPy floats of the same shape with which the model is to go on."""


class Layers(Capability):
    """How verify() looks inside a library's models."""

    def names(self, objects: Sequence[Any]) -> dict[int, str]:
        """The names of the layers of the models among the objects, by each layer's id()."""
        return {}

    def depths(self) -> int:
        """How many values of `Watcher.depth` it tells apart."""
        return 1

    def watching(self, objects: Sequence[Any], watcher: Watcher) -> AbstractContextManager[object]:
        """A context in which the library's models report to the watcher, and stay as they are."""
        return nullcontext()


def scope_in(name: str) -> str:
    """The path in the name that an exporter gives a node: "a.2.norm" for "/a/a.2/norm/Add"."""
    if "/" not in name:
        return name
    parts = [each for each in name.split("/")[:-1] if each]
    pairs = zip(parts, [*parts[1:], ""])
    return ".".join(part for part, following in pairs if not following.startswith(f"{part}."))
