"""Running code before, after or around a library's function.

`around`, `before` and `after` each make a `wrap` for a `Patch`. It takes the name of the function
that it is made from, which is how patches of one attribute are told apart.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from detsdk._python.patches import Patch, Wrap

Function = Callable[..., Any]


def around(body: Function) -> Wrap:
    """Return a wrap by which `body(original, *args, **kwargs)` takes each call."""

    @functools.wraps(body)
    def wrap(original: Function) -> Function:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return body(original, *args, **kwargs)

        return wrapper

    return wrap


def before(hook: Callable[[Any], object]) -> Wrap:
    """Return a wrap for a method, which calls `hook(self)` first."""

    @functools.wraps(hook)
    def body(original: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        hook(self)
        return original(self, *args, **kwargs)

    return around(body)


def after(hook: Callable[[Any], object]) -> Wrap:
    """Return a wrap for a method, which calls `hook(self)` unless the method raises."""

    @functools.wraps(hook)
    def body(original: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        hook(self)
        return result

    return around(body)


@contextmanager
def patched(owner: object, name: str, wrap: Wrap) -> Iterator[None]:
    """Hold a `Patch` for the length of a context."""
    patch = Patch(owner, name, wrap)
    try:
        yield
    finally:
        patch.undo()


@contextmanager
def temporarily(get: Callable[[], Any], put: Function, value: object) -> Iterator[None]:
    """Give a setting a value for the length of a context."""
    earlier = get()
    put(value)
    try:
        yield
    finally:
        put(earlier)


def within(context: Callable[[], AbstractContextManager[object]], fn: Function) -> Function:
    """Return `fn`, with each call in a new `context()`."""

    def run(*args: Any, **kwargs: Any) -> Any:
        with context():
            return fn(*args, **kwargs)

    return run
