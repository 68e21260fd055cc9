"""What lock() sets in FlashAttention, whose backward pass adds with atomics unless told not to."""

from __future__ import annotations

from types import FunctionType

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, ValueControl
from detsdk._python.modules import loaded
from detsdk.errors import DetsdkError

_KEYWORD = "deterministic"


def _places() -> list[tuple[FunctionType, int]]:
    """Each public function that takes the keyword, and the place of that among its defaults."""
    places = []
    for name, function in vars(loaded("flash_attn.flash_attn_interface")).items():
        if name.startswith("flash_attn_") and isinstance(function, FunctionType):
            code, defaults = function.__code__, function.__defaults__ or ()
            optional = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
            if _KEYWORD in optional:
                places.append((function, optional.index(_KEYWORD)))
    if not places:
        raise DetsdkError("this FlashAttention has no deterministic backward pass")
    return places


def _is_default() -> bool:
    return all((function.__defaults__ or ())[place] for function, place in _places())


def _set_default(value: bool) -> None:
    """A default reaches every alias of a function, and leaves an explicit value alone."""
    for function, place in _places():
        defaults = function.__defaults__ or ()
        function.__defaults__ = (*defaults[:place], value, *defaults[place + 1 :])


class FlashAttentionControls(Controls):
    """The controls of FlashAttention."""

    def controls(self, settings: Settings) -> list[Control]:
        return [ValueControl("flash_attn.backward", wanted=True, get=_is_default, put=_set_default)]
