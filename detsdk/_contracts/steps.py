"""The capability `steps`, and the records in which a library hands over a training step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol, get_args

from detsdk._contracts import Capability
from detsdk._python.patches import Change

#: Layers' names, by their id().
Layers = dict[int, str]

#: In the order in which a difference passes through a step.
Part = Literal["data", "random", "loss", "gradients", "weights", "buffers"]
PARTS: tuple[Part, ...] = get_args(Part)


class Digests(NamedTuple):
    """A name and a digest of 64 bits for each of some arrays."""

    names: tuple[str, ...]
    #: In main memory, the XXH3 of the array's bytes in C order, without its shape or type.
    values: Sequence[int]
    #: Whether a GPU has made some, by another function. The two kinds cannot be compared.
    is_on_device: bool = False


class Step(NamedTuple):
    """One update of the weights."""

    #: What the library lets be seen. detsdk adds the lock's generators to "random".
    parts: Mapping[Part, Digests]
    #: Any of "loss", "gradient_norm" and "learning_rate".
    numbers: Mapping[str, float] = {}
    #: The arrays themselves, which a trace follows. Stored traces depend on which are `weights`.
    weights: Sequence[Any] = ()
    buffers: Sequence[Any] = ()
    #: The process's rank, if the library knows of one.
    rank: str | None = None
    #: The weights before the update, which tell where a resumed job goes on. Only the first step
    #: after `watch_steps` needs them.
    weights_before: Digests | None = None
    #: Whether a compiled loop has gone on from it, so that its weights and generators are not seen.
    is_inner: bool = False


class StepListener(Protocol):
    """Whoever follows the steps."""

    def digests_of(self, value: object, name: str = "", *, only_arrays: bool = False) -> Digests:
        """Digest all that is in a value, such as a batch. Each name begins with `name`."""

    def guarded(self, what: str) -> AbstractContextManager[object]:
        """A block for looking at the program, as at "the gradients".

        No trace sees it, and an error in it is reported as a gap, while the program goes on.
        """

    def on_step(self, step: Step) -> None:
        """Take a finished step. Call it outside `guarded`, since it may have to stop the job."""

    def carry(self, library: str, describe: Callable[[], object]) -> None:
        """Have each snapshot hold the step that is under way, as plain data that may be empty."""

    def carried(self, library: str) -> Any:
        """Return that of a snapshot that has been restored since the last call, or None."""


class Steps(Capability):
    """How to see a library train."""

    def watch_steps(self, listener: StepListener) -> Iterable[Change]:
        """Report each optimizer step, until the changes that this returns are undone."""
        return ()

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        """For a model: a context that collects the layers that run in training mode."""
        return None
