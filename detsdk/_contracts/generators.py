"""The capability `generators`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from detsdk._contracts import Capability
from detsdk._contracts.controls import Undo
from detsdk._random.managed import ManagedGenerator


class Generators(Capability):
    """A library's random state: its global generator, and its generator objects."""

    global_generator: ManagedGenerator | None = None
    #: Whether importing another library can draw from the global generator.
    imports_draw = False
    #: Whether each thread has a global generator of its own.
    seeds_each_thread = False

    def as_managed(self, value: object, name: str) -> ManagedGenerator | None:
        """A handle that seeds, saves and restores one of the library's generator objects."""
        return None

    def save_generator(self, value: object) -> Undo | None:
        """What puts a generator object back to where it is now. Override it to cover models."""
        generator = self.as_managed(value, "saved")
        return generator.saved() if generator else None

    def save_random(self) -> Undo | None:
        """What puts the global generators back to where they are now, if they can be saved."""
        return None

    def replay_random(self) -> Undo | None:
        """What starts the global generators from one and the same state, each time it is called."""
        return self.save_random()

    def cost_of_replay(self) -> str | None:
        """What `replay_random` changes that `save_random` cannot put back, as a sentence."""
        return None

    def unseeded_generators(self) -> Iterable[tuple[str, Any]]:
        """The live generator objects that the lock has seeded, each with a name that repeats."""
        return ()

    def draws_from(self, name: str, entry: Any) -> int | None:
        """How far the one of this name has come in a snapshot's entry, if that can be told."""
        return None

    def forget_unused(self) -> None:
        """Let go of the generator objects that only detsdk's own tables keep alive."""

    def unsaved(self) -> dict[str, str]:
        """Random state that is in use and that a snapshot cannot hold, with the reason."""
        return {}

    def save_progress(self, unsaved: dict[str, str]) -> Any:
        """Where its data loaders stand, as plain data. What is left out is added to `unsaved`."""
        return None

    def load_progress(self, saved: Any) -> Callable[[], None]:
        """Check what `save_progress` returned, or None, and return what puts it into effect."""
        return lambda: None

    def fast_forward(self, loader: object, batches: int | None) -> int | None:
        """Have a loader go on from the restored place, and return the batches passed over."""
        return None

    def shares_generator_in_use(self) -> bool:
        """Whether the program may be drawing from a global generator that blocks must share."""
        return False
