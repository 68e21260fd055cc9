"""Whether a call of lock() begins a `with` block that runs beside other code.

That must be known before the call changes anything, so it is read from the caller's bytecode.
"""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from types import CodeType, FrameType

from detsdk._lock.import_guard import other_threads_in_users_code
from detsdk._python import thread_basics

_ENTERING = "SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL"
_IDLE = "COPY", "NOP", "EXTENDED_ARG", "PRECALL"


def has_company(caller: FrameType) -> bool:
    """Whether other threads or tasks can run the program's code meanwhile."""
    if not thread_basics.is_main_thread() or other_threads_in_users_code():
        return True
    frame: FrameType | None = caller if "asyncio" in sys.modules else None
    while frame is not None and frame.f_code.co_name != "<module>":  # as a notebook's cell is
        if frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            return True
        frame = frame.f_back
    return False


def enters_result(caller: FrameType | None) -> bool:
    while caller is not None:
        if (answer := _enters(caller.f_code, caller.f_lasti)) is not None:
            return answer
        caller = caller.f_back
    return False


@functools.lru_cache(maxsize=256)
def _enters(code: CodeType, call: int) -> bool | None:
    """None if it returns the result, to a caller that may."""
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
    """From Python 3.13, one instruction can store a variable and load another."""
    names = instruction.argval
    return names if isinstance(names, tuple) and names else (names,)
