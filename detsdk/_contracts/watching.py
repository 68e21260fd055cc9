"""What `detsdk verify` can ask of a library while the user's program runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import CodeType
from typing import Any, NamedTuple, Protocol

from detsdk._python.patches import Change

#: Called with the weights after each optimizer step.
OnStep = Callable[[Sequence[Any]], None]


class Memory(NamedTuple):
    """The bytes of an array."""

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


class Recorder(Protocol):
    def is_busy(self) -> bool:
        """Whether the calling thread is at detsdk's own work, which must not be traced."""

    def place(self) -> str | None:
        """The user's line that is running, as "file:line"."""

    def pause(self) -> Any:
        """Stop tracing this thread. An operation begins and ends meanwhile. Returns a token."""

    def resume(self, token: Any) -> None: ...

    def begin_operation(self, name: str, inputs: Sequence[Any], facts: dict[str, Any]) -> Any: ...

    def end_operation(self, operation: Any, outputs: Sequence[Any]) -> None: ...

    def follow_this_thread(self) -> None:
        """For a native library's thread that is about to run Python."""


class Watcher:
    """Its methods are called only while the library is imported. It overrides what applies."""

    def watch_steps(self, on_step: OnStep) -> None:
        pass

    def memory_of(self, value: Any, *, may_recall: bool = False) -> Memory | None:
        """None unless it is a dense array. `may_recall` holds while operations are traced."""
        return None

    def weights_of(self, value: Any) -> Mapping[str, Any] | None:
        """A model's parameters and buffers by name. None unless it is a model."""
        return None

    def as_indexable(self, value: Any) -> Any:
        """A NumPy array over the same memory, or None."""
        return None

    def state_of_generator(self, value: Any) -> object | None:
        """None unless it is a random generator."""
        return None

    def global_generators(self) -> Mapping[str, Any]:
        return {}

    def compiled_name(self, callee: Any) -> str | None:
        """For a compiled function, whose inside cannot be traced."""
        return None

    def keep_compiler_out(self, entries: Iterable[CodeType]) -> None:
        """These functions of detsdk's, and all that they call, are no part of the program."""

    def operations(self, recorder: Recorder) -> AbstractContextManager[object]:
        """Report each operation of the calling thread."""
        return nullcontext()

    def reach_native_threads(self, recorder: Recorder) -> Iterable[Change]:
        return ()
