"""The capability `tracing`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import CodeType
from typing import Any, Protocol

from detsdk._contracts import Capability
from detsdk._python.patches import Change


class Recorder(Protocol):
    """The tracer, as a library reports its operations to it."""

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


class Tracing(Capability):
    """What a library shows of itself while a program is traced."""

    #: The names of methods that write gradients into arrays that they are not given.
    gradient_methods: tuple[str, ...] = ()

    def may_read(self, value: Any, attribute: str) -> bool:
        """Whether reading this compiled attribute has no effect, not even a warning."""
        return False

    def state_of_generator(self, value: Any) -> object | None:
        """Something small whose repr changes with each draw. None unless it is a generator."""
        return None

    def global_generators(self) -> Mapping[str, Any]:
        """The generator objects behind the library's functions, by the name that users know."""
        return {}

    def compiled_name(self, callee: Any) -> str | None:
        """The name of a compiled function, whose inside cannot be traced. None for any other."""
        return None

    def keep_compiler_out(self, entries: Iterable[CodeType]) -> None:
        """Tell the compiler that these functions, and all that they call, are detsdk's own."""

    def operations(self, recorder: Recorder) -> AbstractContextManager[object]:
        """A context that reports each operation of the calling thread."""
        return nullcontext()

    def reach_native_threads(self, recorder: Recorder) -> Iterable[Change]:
        """Patches by which the library's own threads are traced when they run Python."""
        return ()
