"""Whether a call of lock() begins a `with` block.

That must be known before the call changes anything, so it is read from the caller's bytecode.
"""

from __future__ import annotations

import dis
import functools
from types import CodeType, FrameType

_ENTERING = "SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL"
_IDLE = "COPY", "NOP", "EXTENDED_ARG", "PRECALL"


def enters_result(caller: FrameType | None) -> bool:
    """Return whether the call that a frame is making is the subject of a `with`."""
    while caller is not None:
        if (answer := _enters(caller.f_code, caller.f_lasti)) is not None:
            return answer
        caller = caller.f_back
    return False


@functools.lru_cache(maxsize=256)
def _enters(code: CodeType, call: int) -> bool | None:
    """Return whether the call's result is entered, or None if it is returned to a caller."""
    instructions = dis.get_instructions(code)
    later = [each for each in instructions if each.offset > call and each.opname not in _IDLE]
    while later and later[0].opname == "JUMP_FORWARD":  # `lock(seed) if seed else nullcontext()`
        target = later[0].argval
        later = [each for each in later if each.offset >= target]
    first = later[0].opname if later else ""
    if first == "RETURN_VALUE":
        return None
    if first.startswith("CALL"):
        return "enter_context" in code.co_names
    if first.startswith("STORE"):
        variable = _variables(later[0])[0]
        pairs = zip(later, later[1:])
        return any(_variables(a)[-1] == variable and b.opname in _ENTERING for a, b in pairs)
    return first in _ENTERING


def _variables(instruction: dis.Instruction) -> tuple[object, ...]:
    """Return the variables that it names. From Python 3.13, it can store one and load another."""
    names = instruction.argval
    return names if isinstance(names, tuple) and names else (names,)
