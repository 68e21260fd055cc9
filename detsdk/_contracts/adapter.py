"""What detsdk can ask of a library. An adapter overrides what applies to its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Union

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Undo
from detsdk._python.patches import Change
from detsdk._random.managed import ManagedGenerator

if TYPE_CHECKING:
    from pathlib import Path

BuildFacts = dict[str, Union[str, bool]]
#: Layers' names, by their id().
Layers = dict[int, str]


@dataclass(frozen=True)
class Array:
    """A library's array as a NumPy array of the same bytes. It may share the library's memory."""

    dtype: str
    data: Any
    #: For a float type that NumPy lacks: turns a slice of `data` into float64 or complex128.
    decode: Callable[[Any], Any] | None = None


#: An array, or the named parts of something made of several.
Unpacked = Union[Array, Mapping[str, object]]


@dataclass(frozen=True)
class Saved:
    """An object's contents, as they were."""

    #: Puts them back into the same object, and says whether they had changed.
    restore: Callable[[], bool] = lambda: False
    #: The objects inside it that need saving too.
    parts: Sequence[object] = ()

    @classmethod
    def unwatched(cls, undo: Undo) -> Saved:
        """For what is meant to move on, such as a generator or a file."""

        def restore() -> bool:
            undo()
            return False

        return cls(restore)

    @classmethod
    def through_numpy(cls, read: Callable[[], Any], write: Callable[[Any], object]) -> Saved:
        kept = read().copy()

        def restore() -> bool:
            now = read()
            changed = bool(now.shape != kept.shape or now.tobytes() != kept.tobytes())
            if changed:
                write(kept.copy())  # a library may keep the memory that it is given
            return changed

        return cls(restore)


class Ranks(NamedTuple):
    rank: int
    #: Every rank calls it with a text of its own, and gets them all, in order.
    gather: Callable[[str], list[str]]


class Adapter:
    """Only `controls` and the `read_` methods are called while the library is not imported."""

    #: Environment variables that change results, beyond those that the controls set.
    variables: tuple[str, ...] = ()
    #: Whether importing another library can draw from its global generator.
    imports_draw = False
    #: Its global generator.
    stream: ManagedGenerator | None = None

    #: Whether each thread has a global generator of its own.
    seeds_each_thread = False
    #: Whether it has `route_to_blocks`.
    routes_to_blocks = False

    #: Why `lock(portable=True)` does not cover the library, if it computes and that is so.
    not_portable = ""

    def controls(self, settings: Settings) -> list[Control]:
        return []

    def entrances(self) -> list[tuple[object, str]] | None:
        """Owners and names of functions, one of which every computation calls. None if unknown."""
        return None

    def portability_gaps(self) -> dict[str, str]:
        """The parts of a covered library that are in use and not covered, with the reason."""
        return {}

    def route_to_blocks(self) -> Iterable[Change]:
        """Have its global generator give each block the numbers of that block's seed."""
        return ()

    def shares_generator_in_use(self) -> bool:
        """Whether the program may be drawing from a global generator that blocks must share."""
        return False

    def chosen_threads(self) -> int | None:
        """A thread count that the program has already given the library."""
        return None

    def watch_first_use(self, callback: Callable[[], None]) -> Undo | None:
        """Call back before the first computation. None if that is past, or cannot be seen."""
        return None

    def read_build(self, folder: Path) -> BuildFacts:
        """Describe the build from its files, which may belong to another interpreter."""
        return {}

    def read_version(self, folder: Path) -> str | None:
        """The version of a build that has no metadata, and states none in its Python files."""
        return None

    def inspect_build(self) -> BuildFacts:
        """Describe the build from the imported library."""
        return {}

    def save_random(self) -> Undo | None:
        """What puts the global generators back to where they are now, if they can be saved."""
        return None

    def replay_random(self) -> Undo | None:
        """What starts the global generators from one and the same state, each time it is called."""
        return self.save_random()

    def cost_of_replay(self) -> str | None:
        """What `replay_random` changes that `save_random` cannot put back, as a sentence."""
        return None

    def save_generator(self, value: object) -> Undo | None:
        """As `save_random`, for a generator object or a model that owns some."""
        return None

    def as_stream(self, value: object, name: str) -> ManagedGenerator | None:
        """None if the value is not one of the library's generator objects."""
        return None

    def unseeded_generators(self) -> Iterable[tuple[str, Any]]:
        """The live generator objects that the lock has seeded, each with a name that repeats."""
        return ()

    def unsaved(self) -> dict[str, str]:
        """Random state that is in use and that no stream holds, with the reason."""
        return {}

    def join_ranks(self, model: object) -> Ranks | None:
        """None unless the library has connected this process to others."""
        return None

    def weights(self, model: object) -> Mapping[str, object] | None:
        """For a model: the arrays that all ranks should agree on."""
        return None

    def buffers(self, model: object) -> Mapping[str, object] | None:
        """For a model: the arrays that it keeps beside its `weights`."""
        return None

    def awaiting_broadcast(self) -> Iterable[object]:
        """The buffers that the first rank will overwrite before they are next used."""
        return ()

    def unpack(self, value: object) -> Unpacked | None:
        """None if the value is not the library's. Raises TypeError if it holds no bytes."""
        return None

    def can_save(self, value: object) -> bool:
        """Whether it is an array of the library's, or another value that pickling would misread."""
        return False

    def save_value(self, value: Any) -> Saved:
        """The default suits an array that cannot change."""
        return Saved()

    def stand_in(self, value: object) -> object | None:
        """A copy to pass in place of an array that a call can destroy."""
        return None

    def watch_training(self, value: object) -> AbstractContextManager[Layers] | None:
        """For a model: collects the names of the layers that run in training mode meanwhile."""
        return None
