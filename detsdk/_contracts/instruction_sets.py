"""What the adapters share for `lock(portable=True)`."""

from __future__ import annotations

from collections.abc import Callable

from detsdk._contracts.controls import ControlStatus
from detsdk._contracts.env_controls import ReadOnceEnvControl
from detsdk._python.modules import is_loaded


class InstructionSet(ReadOnceEnvControl):
    """A variable that holds a library to AVX2.

    It is too late once the library is loaded, even where the CPU has nothing better: a program
    that passes on one machine must not fail on the next.
    """

    def __init__(
        self,
        name: str,
        variable: str,
        value: str,
        *,
        module: str,
        what: str,
        found_instead: Callable[[], str | None] = lambda: None,
        shown: str = "",
    ) -> None:
        """`found_instead` asks the loaded library, and gives None if that has obeyed."""
        super().__init__(
            name,
            f"`{variable}={shown or value}`, for {what}",
            variable,
            value,
            was_read=lambda: is_loaded(module),
            deadline=f"anything imports {module}, or use `detsdk run --portable`",
        )
        self._module, self._found_instead = module, found_instead

    def read(self) -> ControlStatus:
        reading = super().read()
        can_ask = reading.state == "applied" and is_loaded(self._module)
        if can_ask and (found := self._found_instead()):
            cure = f"this build does not obey {self.variable}; install the project's own wheel"
            return ControlStatus("unsupported", found, cure)
        return reading
