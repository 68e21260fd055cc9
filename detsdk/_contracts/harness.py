"""What verify() and batch_invariant() can ask of a library, to run its work in another way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from detsdk._python.patches import Patch
from detsdk.errors import DetsdkError

Function = Callable[..., Any]
#: Called with a layer's name and its output.
OnLayer = Callable[[str, Any], None]


class CheckSkippedError(DetsdkError):
    """A comparison cannot be made. The message is the reason, as a sentence."""


class Work(Protocol):
    """The call under test."""

    fn: Function
    #: What the function and its arguments refer to, nearest first.
    objects: Sequence[Any]

    def changes_its_model(self) -> bool: ...

    def in_child(self, variables: Mapping[str, str]) -> Function:
        """The function, run in a fresh interpreter with these environment variables."""


@dataclass(frozen=True)
class BackendPair:
    """Two ways to compute the same. Each is called like the function itself."""

    #: Of the accelerated way and of the plain one.
    names: tuple[str, str]
    fast: Function
    plain: Function
    #: Asked afterwards. Where it is false, equal bits may only mean that `fast` fell back.
    is_confirmed: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class InputSpec:
    name: str
    #: None for a size that the model leaves open.
    shape: tuple[int | None, ...]
    dtype: str


@dataclass(frozen=True)
class LoadedModel:
    #: It takes NumPy arrays, in the order of `inputs`.
    fn: Function
    #: None if the file does not say.
    inputs: Sequence[InputSpec] | None


class Harness:
    """Its methods are called only while the library is imported. It overrides what applies."""

    #: The top-level modules of its classes, beyond the library's own.
    modules: tuple[str, ...] = ()
    #: False if only a new process can have another thread count.
    can_change_threads = True

    def as_function(self, value: Any) -> Function | None:
        """For a model that cannot be called, such as a session."""
        return None

    def load(self, path: Path, weights: Path | None) -> LoadedModel:
        raise NotImplementedError

    def from_numpy(self, model: Any, array: Any) -> Any:
        """An input for one of the library's models. None for any other callable."""
        return None

    def state_of(self, objects: Sequence[Any]) -> Iterable[Any]:
        """What to save of the models and optimizers among the objects."""
        return ()

    def layers_among(self, objects: Sequence[Any]) -> Iterable[Any]:
        """Objects on which a varied call can leave a cache or a traced value."""
        return ()

    def layer_names(self, objects: Sequence[Any]) -> dict[int, str]:
        """Of the models among the objects, by each layer's id()."""
        return {}

    def watching_layers(
        self, objects: Sequence[Any], on_layer: OnLayer
    ) -> AbstractContextManager[object]:
        """Reports each layer's output, an inner layer's before the outer one's."""
        return nullcontext()

    def watching(self, precisions: set[str]) -> AbstractContextManager[object]:
        """Around the plain call: collects the float types that it switches to."""
        return nullcontext()

    def without_shortcuts(self, work: Work, fn: Function) -> Function:
        """`fn` without the fast paths that compute something else, and that float64 lacks."""
        return fn

    def is_array(self, value: Any) -> bool:
        return False

    def take(self, array: Any, rows: Sequence[int], axis: int) -> Any:
        raise NotImplementedError

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        """In new memory, row after row."""
        raise NotImplementedError

    def inferring(self, objects: Sequence[Any]) -> AbstractContextManager[Hashable]:
        """Around inference by the models among the objects. It gives what chooses their kernels."""
        return nullcontext()

    def widened(self, array: Any) -> Any:
        """In float64 if it holds floats."""
        raise NotImplementedError

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        """The float types in which the models among the objects compute."""
        return ()

    def in_float64(self, work: Work, fn: Function) -> Function:
        """`fn`, with the library's models and defaults in float64 while it runs."""
        return fn

    def backends(self, work: Work) -> Iterable[BackendPair]:
        return ()

    def with_threads(self, count: int) -> AbstractContextManager[object]:
        return nullcontext()

    def settings(self) -> dict[str, Any]:
        """What the program has set, and a fresh interpreter must have too."""
        return {}

    def variables(self) -> dict[str, str]:
        """The same, for what the library reads while it is imported."""
        return {}

    def adopt(self, settings: Mapping[str, Any]) -> None:
        """In that interpreter."""

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        """As `__reduce__`, for an object that does not pickle by itself."""
        return None


@contextmanager
def reporting_calls(kind: type, on_layer: OnLayer) -> Iterator[None]:
    """For a library whose layers share one `__call__`, and have a `name`."""

    def reporting(original: Function) -> Function:
        @functools.wraps(original)
        def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
            output = original(layer, *args, **kwargs)
            on_layer(f"{layer.name} ({type(layer).__name__})", output)
            return output

        return call

    patch = Patch(kind, "__call__", reporting)
    try:
        yield
    finally:
        patch.undo()
