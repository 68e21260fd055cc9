"""Keeping libraries' ids and delays out of the global generators, at no cost to other draws.

A library that may make some gets a view of `random` or `numpy` in place of the module. Everybody
else has the real one.
"""

from __future__ import annotations

import builtins
import functools
import opcode
import random
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from detsdk._libraries.python import generators
from detsdk._python.modules import is_loaded
from detsdk._python.patches import StandIn
from detsdk._random.unseeded import RandomUse, draw_purposes, may_make_ids, random_use_of

_IMPORT_NAME, _EXTENDED_ARG = opcode.opmap["IMPORT_NAME"], opcode.EXTENDED_ARG
_WATCHED = frozenset(("random", "numpy", "numpy.random"))
_NUMPY_METHODS = (
    *("bytes", "choice", "exponential", "rand", "randint"),
    *("random", "random_sample", "uniform"),
)
#: The modules that have given `random` a seed, and so want what follows from it.
_seeding: set[object] = set()


class _GlobalDraw(StandIn):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        frame, name = sys._getframe(1), self.__wrapped__.__name__
        function = getattr(random, name)
        if (
            VIEWS.is_on
            and function == self.__wrapped__  # else the program has put a mock there
            and frame.f_globals.get("__name__") not in _seeding
            and not generators.JUDGE.is_seeded(frame, name, args, generators.GLOBAL.is_user_seeded)
        ):
            function = getattr(generators.SYSTEM, name)
        return function(*args, **kwargs)


class _Seeding(StandIn):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if any(each is not None for each in (*args, *kwargs.values())):
            _seeding.add(sys._getframe(1).f_globals.get("__name__"))
        return getattr(random, self.__wrapped__.__name__)(*args, **kwargs)


class _NumPyDraw(StandIn):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        frame, function = sys._getframe(1), self.__wrapped__
        while frame.f_code.co_name in ("<genexpr>", "<listcomp>") and frame.f_back:
            frame = frame.f_back
        is_library = random_use_of(frame.f_globals) is not RandomUse.COMPUTES
        if VIEWS.is_on and is_library and draw_purposes.makes_labels(frame.f_code):
            draw_purposes.note_left_random(frame, is_known=False)
            module = sys.modules["numpy.random"]
            bits = module.PCG64(generators.SYSTEM.getrandbits(128))
            function = getattr(module.RandomState(bits), function.__name__)
        return function(*args, **kwargs)


def _view(module: Any, **replacements: object) -> Any:
    """Return a view of a module. It is a plain one, since picklers go by the exact type."""
    view = ModuleType(module.__name__, module.__doc__)
    vars(view).update(replacements, __spec__=module.__spec__, __package__=module.__package__)
    vars(view).update(__getattr__=functools.partial(getattr, module), __dir__=module.__dir__)
    return view


class Views:
    """The stand-ins for `random` and `numpy`, and the import hook that hands them out."""

    def __init__(self) -> None:
        self.is_on = False
        self._original_import: Callable[..., Any] = builtins.__import__
        self._is_called = False
        self._hook: Any = _ImportHook()
        #: By the id() of a module or one of its functions, what a library gets in its place.
        self._stand_ins: dict[int, Any] = {}
        self._originals: dict[int, object] = {}
        #: The globals of the modules that may hold some.
        self._holders: dict[int, dict[str, Any]] = {}
        shared = vars(random)["_inst"]
        functions: dict[str, StandIn] = {
            **{name: _GlobalDraw(getattr(shared, name)) for name in generators.METHODS},
            **{name: _Seeding(getattr(shared, name)) for name in ("seed", "setstate")},
        }
        self._add_view(random, functions)

    def turn_on(self) -> list[Views]:
        self._is_called = False
        builtins.__import__("sys")
        if not self._is_called:  # else the hook is still there, under another tool's
            self._original_import, builtins.__import__ = builtins.__import__, self._hook
        self.is_on = True
        self.reach_loaded_modules()
        return [self]

    def in_place(self) -> bool:
        return self.is_on

    def undo(self) -> None:
        self.is_on = False
        if builtins.__import__ is self._hook:
            builtins.__import__ = self._original_import
        while self._holders:
            _replace(self._holders.popitem()[1], self._originals)

    def reach_loaded_modules(self) -> None:
        of_random = {key for key, each in self._stand_ins.items() if not _is_numpys(each)}
        numpy = {id(sys.modules[name]) for name in _WATCHED - {"random"} if is_loaded(name)}
        wanted = of_random | numpy
        for module in list(sys.modules.values()):
            # vars() of a lazy module would load it.
            namespace = vars(module) if type(module) is ModuleType else {}
            if "__file__" in namespace and may_make_ids(str(namespace.get("__name__"))):
                held = wanted.intersection(map(id, list(namespace.values())))
                if held and random_use_of(namespace) is not RandomUse.COMPUTES:
                    self._reach(namespace, of_random, has_numpy=not held.isdisjoint(numpy))

    def _reach(self, namespace: dict[str, Any], of_random: set[int], *, has_numpy: bool) -> None:
        functions = list(_functions_of(namespace))
        stand_ins = {key: self._stand_ins[key] for key in of_random}
        if has_numpy and any(_draws_labels(each.__code__) for each in functions):
            self._add_numpy()
            stand_ins = self._stand_ins
        _replace(namespace, stand_ins)
        self._holders[id(namespace)] = namespace
        for function in functions:  # as in `def delay(draw=random.random)`
            defaults = function.__defaults__ or ()
            if not of_random.isdisjoint(map(id, defaults)):
                function.__defaults__ = tuple(stand_ins.get(id(each), each) for each in defaults)
            _replace(function.__kwdefaults__ or {}, stand_ins)

    def importer_for(self, frame: FrameType | None) -> Callable[..., Any]:
        """What is to carry out the import statement that `frame` has reached."""
        self._is_called = True
        if self.is_on and builtins.__import__ is not self._hook:
            return self._import_for_another_tool
        if frame is None or not self.is_on or _WATCHED.isdisjoint(frame.f_code.co_names):
            return self._original_import
        name = _being_imported(frame)
        if name not in _WATCHED or random_use_of(frame.f_globals) is RandomUse.COMPUTES:
            return self._original_import
        code = frame.f_code
        is_wanted = name == "random" or any(
            map(_draws_labels, [code, *draw_purposes.functions_in(code)])
        )
        return self._import_view if is_wanted else self._original_import

    def _import_view(self, name: str, namespace: Any = None, *args: Any, **kwargs: Any) -> Any:
        module = self._original_import(name, namespace, *args, **kwargs)
        if name != "random" and "ndarray" in vars(sys.modules.get("numpy", sys)):
            self._add_numpy()
        if id(module) in self._stand_ins and isinstance(namespace, dict):
            self._holders[id(namespace)] = namespace
        return self._stand_ins.get(id(module), module)

    def _import_for_another_tool(self, name: str, *args: Any, **kwargs: Any) -> Any:
        namespace = args[0] if args and name == "random" else None
        is_wanted = (
            isinstance(namespace, dict) and random_use_of(namespace) is not RandomUse.COMPUTES
        )
        return (self._import_view if is_wanted else self._original_import)(name, *args, **kwargs)

    def _add_view(self, module: Any, replacements: dict[str, Any]) -> Any:
        view = _view(module, **replacements)
        pairs = [(getattr(module, name), new) for name, new in replacements.items()]
        for original, new in (module, view), *pairs:
            self._stand_ins[id(original)], self._originals[id(new)] = new, original
        return view

    def _add_numpy(self) -> None:
        if id(numpy := sys.modules["numpy"]) not in self._stand_ins:
            module = import_module("numpy.random")
            functions = {name: _NumPyDraw(getattr(module, name)) for name in _NUMPY_METHODS}
            self._add_view(numpy, {"random": self._add_view(module, functions)})


class _ImportHook:
    """`builtins.__import__`. It is off the stack by the time that a module runs, so tracebacks and
    the `stacklevel` of warnings stay as they are."""

    __name__ = __qualname__ = "__import__"

    @property
    def __call__(self) -> Callable[..., Any]:
        return VIEWS.importer_for(sys._getframe().f_back)


def _being_imported(frame: FrameType) -> str | None:
    code, at = frame.f_code.co_code, frame.f_lasti
    index = 0
    while at >= 2 and code[at - 2] == _EXTENDED_ARG:
        at -= 2
    while code[at] == _EXTENDED_ARG:
        index, at = (index | code[at + 1]) << 8, at + 2
    names = frame.f_code.co_names
    index |= code[at + 1]
    return names[index] if code[at] == _IMPORT_NAME and index < len(names) else None


def _is_numpys(stand_in: object) -> bool:
    return isinstance(stand_in, _NumPyDraw) or getattr(stand_in, "__name__", "").startswith("numpy")


def _draws_labels(code: CodeType) -> bool:
    names = (name for each in (code, *draw_purposes.functions_in(code)) for name in each.co_names)
    return draw_purposes.makes_labels(code) and any(name in _NUMPY_METHODS for name in names)


def _functions_of(namespace: dict[str, Any]) -> Iterator[FunctionType]:
    for value in list(namespace.values()):
        is_class = issubclass(type(value), type) and value.__module__ == namespace["__name__"]
        for member in list(vars(value).values()) if is_class else [value]:
            function = member.__func__ if type(member) in (staticmethod, classmethod) else member
            if type(function) is FunctionType and function.__globals__ is namespace:
                yield function


def _replace(namespace: dict[str, Any], replacements: dict[int, Any]) -> None:
    for name, value in list(namespace.items()):
        if id(value) in replacements:
            namespace[name] = replacements[id(value)]


VIEWS = Views()
