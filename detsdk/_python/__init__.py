"""The interpreter. This file tells the user's code from the libraries' that it has pulled in.

It is imported before a restart, so it needs only what Python starts with.
"""

from __future__ import annotations

import sys
from _thread import get_ident

from detsdk._python.modules import is_detsdk_file, is_user_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, FunctionType, ModuleType
else:
    FunctionType, ModuleType = type(lambda: None), type(sys)

Place = tuple[str, int, str]  # file, line, module


def calling_frame() -> FrameType:
    """The nearest frame outside detsdk and the import system."""
    frame = sys._getframe(1)
    while frame.f_back is not None and _is_machinery(frame):
        frame = frame.f_back
    return frame


def importing_frame() -> FrameType:
    """Return the frame whose import statement is running the caller's module."""
    module = sys._getframe(1)
    frame = module.f_back or module
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame


def _is_machinery(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    is_plumbing = package in ("importlib", "_frozen_importlib", "contextlib")
    return is_plumbing or is_detsdk_file(frame.f_code.co_filename)


def users_frame(frame: FrameType | None) -> FrameType | None:
    """The nearest frame of the user's code, at or below `frame`."""
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def users_place() -> Place:
    """The nearest line of the user's code, for a warning to point at."""
    nearest = calling_frame()
    frame = users_frame(nearest) or nearest
    return frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "")


def other_threads_in_users_code() -> dict[int, FrameType]:
    """Return the innermost frame of each. A notebook's service threads are not among them."""
    frames = sys._current_frames()
    del frames[get_ident()]
    return {thread: frame for thread, frame in frames.items() if users_frame(frame)}


def is_called_by_user() -> bool:
    """Return whether the nearest caller outside detsdk is the user's code."""
    return is_user_file(calling_frame().f_code.co_filename)


def is_named_by_user(package: str) -> bool:
    """Whether one of the user's modules has imported the package, or a function from it."""
    return _is_named(package, by_user=True)


def was_pulled_in(package: str) -> bool:
    """Whether a package that is already loaded is there only because another library wanted it."""
    return not is_named_by_user(package) and _is_named(package, by_user=False)


def _is_named(package: str, *, by_user: bool) -> bool:
    for name, module in list(sys.modules.items()):
        # vars() of a lazy module would load it.
        namespace = module.__dict__ if type(module) is ModuleType else {}
        path = namespace.get("__file__")
        is_users = name == "__main__" or (isinstance(path, str) and is_user_file(path))
        is_its_own = not is_users and name.startswith(package)  # jax, jaxlib, jax_plugins
        is_candidate = is_users == by_user and not is_its_own
        if is_candidate and package in map(_package_of, list(namespace.values())):
            return True
    return False


def _package_of(value: object) -> str:
    if type(value) is ModuleType:
        return value.__name__.partition(".")[0]
    if type(value) is FunctionType:
        return (value.__module__ or "").partition(".")[0]
    return ""
