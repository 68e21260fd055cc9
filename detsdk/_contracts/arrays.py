"""The capability `arrays`, and the records in which a library hands over an array."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Union

from detsdk._contracts import Capability
from detsdk._contracts.controls import Undo

if TYPE_CHECKING:
    from detsdk._contracts.steps import Digests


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
        """A `Saved` that reports no change, for what is meant to move on, such as a file."""

        def restore() -> bool:
            undo()
            return False

        return cls(restore)

    @classmethod
    def through_numpy(cls, read: Callable[[], Any], write: Callable[[Any], object]) -> Saved:
        """A `Saved` for an array that can be read as a NumPy array and written from one."""
        kept = read().copy()

        def restore() -> bool:
            now = read()
            changed = bool(now.shape != kept.shape or now.tobytes() != kept.tobytes())
            if changed:
                write(kept.copy())  # a library may keep the memory that it is given
            return changed

        return cls(restore)


class Memory(NamedTuple):
    """An array's digest and its place in memory, which need neither NumPy nor a copy."""

    digest: str
    dtype: str
    shape: tuple[int, ...]
    #: The buffer's address, which its views share. 0 for a copy.
    address: int
    is_whole: bool
    #: Whether another process can write to it.
    is_shared: bool
    #: Contiguous, and valid only while the array lives.
    data: Any

    def owned_by(self, value: object) -> Memory:
        """The same bytes as all of `value`, for a library that gives out only copies."""
        return self._replace(address=id(value), is_whole=True, is_shared=False)


class Arrays(Capability):
    """How to read a library's values. `unpack` alone is enough to compare and to trace them."""

    #: Whether the digest of a training step is made with `memory_of`. Stored traces depend on it.
    digests_steps_by_memory = False

    def unpack(self, value: Any) -> Unpacked | None:
        """The value's contents, or None if it is not the library's. TypeError if it has none.

        A table whose parts are "columns", "index" and "values" is reported column by column.
        """
        return None

    def is_array(self, value: Any) -> bool:
        """Whether it is a dense array, on which `take`, `join` and `widened` work."""
        return False

    def take(self, array: Any, rows: Sequence[int], axis: int) -> Any:
        """A new array of these rows."""
        raise NotImplementedError

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        """The arrays as one, in new memory, row after row."""
        raise NotImplementedError

    def widened(self, array: Any) -> Any:
        """The array in float64 if it holds floats, and else as it is."""
        raise NotImplementedError

    def is_on_gpu(self, value: Any) -> bool:
        """Whether it is an array whose saved copy would take up a GPU's memory."""
        return False

    def can_save(self, value: Any) -> bool:
        """Whether `save_value` takes it: an array, or another value that pickling would misread."""
        return self.is_array(value)

    def save_value(self, value: Any) -> Saved:
        """What puts the value's contents back. The default suits an array that cannot change."""
        return Saved()

    def disposable_copy(self, value: Any) -> object | None:
        """A copy to pass in place of an array that a call can destroy."""
        return None

    def memory_of(self, value: Any, *, may_recall: bool = False) -> Memory | None:
        """A dense array's bytes and address, by which a trace follows its views.

        `may_recall` holds while operations are traced, so that no write goes unseen.
        """
        return None

    def digest_arrays(self, arrays: Sequence[Any]) -> Digests | None:
        """The digests of dense arrays, without names, where that is faster than `unpack`."""
        return None

    def as_indexable(self, value: Any) -> Any:
        """A NumPy array over the same memory, or None."""
        return None
