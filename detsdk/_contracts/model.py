"""The capability `model`, and what its implementations share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from detsdk._contracts import Capability
from detsdk.errors import DetsdkError, UsageError

if TYPE_CHECKING:
    import inspect
    from pathlib import Path

Function = Callable[..., Any]
#: The positional and the keyword arguments.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class CheckSkippedError(DetsdkError):
    """A comparison cannot be made. The message is the reason, as a sentence."""


class Work(Protocol):
    """The call under test."""

    fn: Function
    #: `fn` as the user gave it, without what converts its arguments.
    model: Function
    #: What the function and its arguments refer to, nearest first.
    objects: Sequence[Any]

    def models_arguments(self, arguments: Arguments) -> Arguments:
        """What `model` gets when `fn` gets these."""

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
    """One input that a model declares."""

    name: str
    #: None for a size that the model leaves open.
    shape: tuple[int | None, ...]
    dtype: str


@dataclass(frozen=True)
class LoadedModel:
    """A model that was read from a file."""

    #: It takes NumPy arrays, in the order of `inputs`.
    fn: Function
    #: None if the file does not say.
    inputs: Sequence[InputSpec] | None


def _in_order(values: Sequence[Any]) -> Arguments:
    return tuple(values), {}


@dataclass(frozen=True)
class Signature:
    """What a model takes, so that it can be given the inputs of another."""

    #: The inputs of a graph. None for a model that is called like a Python function.
    inputs: Sequence[InputSpec] | None = None
    #: Whether their order is their author's, and not the alphabet's.
    is_ordered: bool = True
    #: Makes the positional and the keyword arguments from a value for each of them.
    arrange: Callable[[Sequence[Any]], Arguments] = _in_order
    #: What a graph may be given besides, such as `training`.
    keywords: Collection[str] = ()
    #: The parameters of any other model, if they are not those of the object itself.
    parameters: inspect.Signature | None = None


class Model(Capability):
    """How verify() and batch_invariant() run a library's models in other ways."""

    def as_function(self, value: Any) -> Function | None:
        """A function that runs a model that cannot be called, such as a session."""
        return None

    def load(self, path: Path, weights: Path | None) -> LoadedModel:
        """The model in a file of a kind that the manifest `loads`."""
        raise NotImplementedError

    def entry_points(self) -> list[tuple[object, str]] | None:
        """Those of `Controls.entry_points` by which it runs a model."""
        return self.library.controls.entry_points()

    def runs_on(self) -> str | None:
        """The name of another library that computes for this one."""
        return None

    def from_numpy(self, model: Any, array: Any) -> Any:
        """An input for one of the library's models. None for any other callable."""
        return None

    def signature(self, fn: Function) -> Signature | None:
        """What one of the library's models takes. None for any other callable."""
        return None

    def as_input(self, model: Any, array: Any, dtype: str) -> Any:
        """A new NumPy array as the library's models take it, on the device of `model`, if any.

        The array has the dtype already, unless that is one which NumPy lacks, such as bfloat16.
        """
        return array

    def layers_among(self, objects: Sequence[Any]) -> Iterable[Any]:
        """The objects on which a varied call can leave a cache or a traced value."""
        return ()

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        """The float types in which the models among the objects compute."""
        return ()

    def watching_precisions(self, precisions: set[str]) -> AbstractContextManager[object]:
        """A context that collects the float types that a call switches to."""
        return nullcontext()

    def inferring(self, objects: Sequence[Any]) -> AbstractContextManager[Hashable]:
        """A context for inference by the models, which gives what chooses their kernels."""
        return nullcontext()

    def pad_token(self, model: Any, method: str, kwargs: Mapping[str, Any]) -> int | None:
        """The token with which a call of a model's method pads the rows that end early."""
        return None

    def without_shortcuts(self, work: Work, fn: Function) -> Function:
        """`fn` without the fast paths that compute something else, and that float64 lacks."""
        return fn

    def in_float64(self, work: Work, fn: Function) -> Function:
        """`fn`, with the library's models and defaults in float64 while it runs."""
        return fn

    def backends(self, work: Work) -> Iterable[BackendPair]:
        """The accelerated ways to make the call, each with a plain one to compare it to."""
        return ()


def feed_for(
    names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """A model's inputs by name, from arrays in the model's order, one mapping, or keywords."""
    if len(args) == 1 and isinstance(args[0], Mapping):
        return {**args[0], **kwargs}
    if len(args) > len(names) or not (args or kwargs or not names):
        wanted = ", ".join(names) or "none"
        raise UsageError(
            f"The model got {len(args)} inputs, and it takes these: {wanted}.",
            code="bad-model-input",
        )
    return {**dict(zip(names, args)), **kwargs}
