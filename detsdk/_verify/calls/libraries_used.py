"""Which libraries a callable computes with, judged by what it refers to and what it returns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType

from detsdk._contracts import Library
from detsdk._libraries import computing_libraries, loaded_libraries
from detsdk._python.modules import is_user_file
from detsdk._python.object_graph import enclosed_by, names_in


def packages_behind(objects: Iterable[object]) -> set[str]:
    """The top-level packages that define the objects, or that the user's functions name."""
    # A wrapper that a library's model.py has made counts for that library.
    wrappers = {f"{each.package}.model": each.name for each in loaded_libraries()}
    named = (wrappers.get(each, each) for value in objects for each in _modules(value))
    return {module.partition(".")[0] for module in named}


def used_by(objects: Iterable[object], returned: Iterable[type]) -> dict[str, Library]:
    """The libraries behind the objects and the returned types, and those that they run on."""
    modules = packages_behind(objects)
    modules.update(kind.__module__.partition(".")[0] for kind in returned)
    libraries = computing_libraries()
    used = {
        name
        for name, each in libraries.items()
        if each.always_used or not modules.isdisjoint((name, each.module, *each.class_modules))
    }
    backends = {libraries[name].model.runs_on() for name in used}
    return {name: each for name, each in libraries.items() if name in used or name in backends}


def _modules(value: object) -> Iterator[str]:
    yield from (str(base.__module__) for base in type(value).__mro__)
    if type(value) is FunctionType:
        yield str(value.__module__)
        if is_user_file(value.__code__.co_filename):
            named = [*map(value.__globals__.get, names_in(value.__code__)), *enclosed_by(value)]
            yield from (each.__name__ for each in named if issubclass(type(each), ModuleType))  # type: ignore[union-attr]
            yield from names_in(value.__code__)  # an import inside the function
    elif callable(value) and not hasattr(type(value), "__getattr__"):
        yield str(getattr(value, "__module__", ""))  # a native function
