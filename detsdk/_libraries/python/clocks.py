"""The clocks and memory gauges that a program can read, routed through `detsdk verify`."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

from detsdk._python.modules import attribute_at, loaded
from detsdk._python.patches import NativeTypePatch, Patch

#: Takes a source's name and its true reading. Returns the reading to hand out, the origin in
#: seconds that it is stretched from, and the factor.
HandOut = Callable[[str, int], tuple[int, int, int]]

#: The clocks that tell a moment, each with the fraction of a second that is its finest step. With
#: such steps, adding whole seconds to two floats leaves their difference the same to the last bit.
MOMENTS = {"time": 2**22, "monotonic": 2**24, "perf_counter": 2**24}
_CPU_TIMES = {"process_time": 2**24, "thread_time": 2**24}
_NANOSECONDS = 10**9
_GAUGE_STEPS = 2**20
_true_time = time.time_ns


class _Builtin:
    """A function that, like the one it replaces, does not become a method in a class."""

    def __init__(self, original: Any, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def true_moments() -> dict[str, float]:
    return {name: getattr(time, name)() for name in MOMENTS}


def watch_time(hand_out: HandOut) -> None:
    for name, steps in {**MOMENTS, **_CPU_TIMES}.items():
        if hasattr(time, name):
            _watch_clock(name, steps, hand_out)
    # Without a moment as their last argument, these read the clock in C.
    now, local = time.time, time.localtime
    for name in "localtime", "gmtime", "ctime":
        Patch(time, name, _defaulting(0, now))
    for name, position in ("asctime", 0), ("strftime", 1):
        Patch(time, name, _defaulting(position, lambda: local(now())))


def _defaulting(position: int, default: Callable[[], Any]) -> Callable[[Any], Any]:
    def wrap(original: Any) -> _Builtin:
        def call(*args: Any) -> Any:
            is_missing = args[position:] in ((), (None,)) and len(args) >= position
            return original(*args[:position], default()) if is_missing else original(*args)

        return _Builtin(original, call)

    return wrap


def _watch_clock(name: str, steps: int, hand_out: HandOut) -> None:
    read = getattr(time, f"{name}_ns")

    def seconds() -> float:
        reading, origin, scale = hand_out(name, read())
        return origin + scale * (reading * steps // _NANOSECONDS - origin * steps) / steps

    Patch(time, name, lambda original: _Builtin(original, seconds))
    Patch(time, f"{name}_ns", lambda each: _Builtin(each, lambda: _exact(hand_out(name, read()))))


def _exact(given: tuple[int, int, int]) -> int:
    reading, origin, scale = given
    return origin * _NANOSECONDS + scale * (reading - origin * _NANOSECONDS)


def watch_datetime(hand_out: HandOut) -> None:
    """`datetime.now` reads the clock in C, without the module `time`."""
    datetime = loaded("datetime")

    def now(cls: Any, tz: Any = None) -> Any:
        reading, origin, scale = hand_out("time", _true_time())
        microseconds = _exact((reading // 1000 * 1000, origin, scale)) // 1000
        seconds, fraction = divmod(microseconds, 10**6)
        return cls.fromtimestamp(seconds, tz).replace(microsecond=fraction)

    def utcnow(cls: Any) -> Any:
        return now(cls, datetime.timezone.utc).replace(tzinfo=None)

    for function in now, utcnow:
        function.__module__, function.__qualname__ = "datetime", f"datetime.{function.__name__}"
    NativeTypePatch(datetime.datetime, "now", lambda _: classmethod(now))
    NativeTypePatch(datetime.datetime, "utcnow", lambda _: classmethod(utcnow))


def watch_gauge(target: str, hand_out: HandOut) -> None:
    """Route one of a manifest's `gauges` through `hand_out`."""
    owner, name = attribute_at(target)
    if hasattr(owner, name):  # some exist only on some systems
        is_method = isinstance(owner, type)
        Patch(owner, name, _gauging(target.replace(":", "."), hand_out, is_method=is_method))


def _gauging(source: str, hand_out: HandOut, *, is_method: bool) -> Callable[[Any], Any]:
    def given(value: Any) -> Any:
        if type(value) in (int, float):
            steps = 1 if type(value) is int else _GAUGE_STEPS
            reading, _, scale = hand_out(source, round(value * steps))
            return scale * (reading if type(value) is int else reading / steps)
        if isinstance(value, (tuple, list)):
            return getattr(value, "_make", type(value))([given(each) for each in value])
        return value

    def wrap(original: Any) -> Any:
        def read(*args: Any, **kwargs: Any) -> Any:
            return given(original(*args, **kwargs))

        return functools.wraps(original)(read) if is_method else _Builtin(original, read)

    return wrap


#: A compiler that meets these must call them as they are.
ENTRIES = (_Builtin.__call__.__code__,)
