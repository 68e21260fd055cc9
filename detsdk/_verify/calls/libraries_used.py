"""Which libraries a callable computes with, judged by what it refers to and what it returns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType

from detsdk._contracts.harness import Harness
from detsdk._libraries import BY_NAME
from detsdk._libraries.harnesses import loaded_harnesses
from detsdk._python.modules import is_user_file, loaded
from detsdk._python.object_graph import enclosed_by, names_in

_HARNESSES = f"{loaded_harnesses.__module__}."


def packages_behind(objects: Iterable[object]) -> set[str]:
    """The top-level packages that define the objects, or that the user's functions name."""
    # A harness's own wrapper counts for its library.
    named = (each.removeprefix(_HARNESSES) for value in objects for each in _modules(value))
    return {module.partition(".")[0] for module in named}


def used_by(objects: Iterable[object], returned: Iterable[type]) -> dict[str, Harness]:
    modules = packages_behind(objects)
    modules.update(kind.__module__.partition(".")[0] for kind in returned)
    harnesses = loaded_harnesses()
    used = {
        name
        for name, harness in harnesses.items()
        if not modules.isdisjoint((name, BY_NAME[name].module, *harness.modules))
    }
    if "keras" in used:
        used.add(loaded("keras").backend.backend())
    return {name: harness for name, harness in harnesses.items() if name in (*used, "numpy")}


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
