"""Finding the functions that hold a program's body, such as `main`, and seeing them return.

Their variables are gone once they return, and a trace hook would slow the whole run. So just
before a module runs, each such function's code is exchanged for the same code inside
`try: ... finally:`, with a call that reports the variables.
"""

from __future__ import annotations

import ast
import builtins
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType
from typing import Any, Union

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]

_HOOK = "_detsdk_on_return"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_REPEATING = (
    *(ast.For, ast.AsyncFor, ast.While, ast.Lambda, ast.ClassDef, *_FUNCTIONS),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
)
#: These call the function that they are given. Others may compile it, which the hook would break.
_LAUNCHERS = re.compile(r"\b(run|Fire|spawn|launch|notebook_launcher)$")
_COMMANDS = re.compile(r"main|command|option|argument|wrap")
_HARMLESS_DECORATORS = re.compile(rf"{_COMMANDS.pattern}|no_grad|inference_mode|record|catch")
_IN_ANY_ORDER = re.compile(r"as_completed|imap_unordered|\.get(_nowait)?\(\)|\bwait\(")


def find(module: ast.Module, *, is_main: bool) -> list[Function]:
    """`main`, and what the script or another entry point calls just once."""
    defined = {each.name: each for each in module.body if isinstance(each, _FUNCTIONS)}
    uses = Counter(each.id for each in ast.walk(module) if isinstance(each, ast.Name))
    waiting = ["main"]
    if is_main:
        waiting += [name for name, each in defined.items() if _is_command(each)]
        waiting += [name for name in _called_by(module.body) if uses[name] == 1]
    found: dict[str, Function] = {}
    while waiting:
        function = defined.get(name := waiting.pop())
        if function is not None and name not in found and _can_be_wrapped(function):
            found[name] = function
            waiting += [name for name in _called_by(function.body) if uses[name] == 1]
    return list(found.values())


def _once(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that run at most once when these do."""
    for node in nodes:
        if not isinstance(node, _REPEATING):
            yield node
            yield from _once(ast.iter_child_nodes(node))


def _called_by(body: Sequence[ast.stmt]) -> Iterator[str]:
    """What a function returns into a variable is seen there, so only other calls count."""
    statements = (
        each for each in _once(body) if isinstance(each, (ast.Expr, ast.Return, ast.Raise))
    )
    for call in (each for each in _once(statements) if isinstance(each, ast.Call)):
        handed = call.args[:1] if _LAUNCHERS.search(ast.unparse(call.func)) else []
        yield from (each.id for each in (call.func, *handed) if isinstance(each, ast.Name))


def _is_command(function: Function) -> bool:
    return any(_COMMANDS.search(ast.unparse(each)) for each in function.decorator_list)


def _can_be_wrapped(function: Function) -> bool:
    return all(_HARMLESS_DECORATORS.search(ast.unparse(each)) for each in function.decorator_list)


def left_by_chance(body: Sequence[ast.stmt]) -> frozenset[str]:
    """The variables of loops that take results as they finish, which hold whichever came last."""
    names: set[str] = set()
    scope = (each for each in body if not isinstance(each, (*_FUNCTIONS, ast.ClassDef)))
    for loop in (node for each in scope for node in ast.walk(each)):
        if isinstance(loop, (ast.For, ast.AsyncFor, ast.While)) and _IN_ANY_ORDER.search(
            ast.unparse(loop)
        ):
            variables = [each for each in ast.walk(loop) if isinstance(each, ast.Name)]
            sums = {each.target for each in ast.walk(loop) if isinstance(each, ast.AugAssign)}
            names |= {
                each.id
                for each in variables
                if isinstance(each.ctx, ast.Store) and each not in sums
            }
    return frozenset(names)


def codes_of(module: CodeType, functions: Iterable[Function]) -> dict[int, CodeType]:
    """Their code, by its position among the module's constants."""
    starts = {(f.name, min(each.lineno for each in (f, *f.decorator_list))) for f in functions}
    return {
        position: each
        for position, each in enumerate(module.co_consts)
        if isinstance(each, CodeType) and (each.co_name, each.co_firstlineno) in starts
    }


def set_hook(on_return: Callable[[], None]) -> None:
    setattr(builtins, _HOOK, on_return)


def add_hook(module: CodeType, tree: ast.Module, functions: Sequence[Function]) -> None:
    """Have the functions call the hook as they return. It changes `tree` too."""
    originals = codes_of(module, functions)
    for function in functions:
        docstring = function.body[: ast.get_docstring(function) is not None]
        call = ast.Expr(ast.Call(ast.Name(_HOOK, ast.Load()), [], []))
        block = ast.Try(function.body[len(docstring) :] or [ast.Pass()], [], [], [call])
        function.body = [*docstring, ast.copy_location(block, function.body[0])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has given them for the original
        hooked = compile(
            ast.fix_missing_locations(tree), module.co_filename, "exec", dont_inherit=True
        )
    by_start = {(c.co_name, c.co_firstlineno): c for c in codes_of(hooked, functions).values()}
    for position, code in originals.items():
        _replace_item(module.co_consts, position, by_start[code.co_name, code.co_firstlineno])


def _replace_item(items: tuple[Any, ...], position: int, new: object) -> None:
    """The module's code is about to run, and Python offers no way to exchange it."""
    import ctypes

    slot = ctypes.c_void_p.from_address(
        id(items) + tuple.__basicsize__ + position * tuple.__itemsize__
    )
    if slot.value != id(items[position]):
        raise TypeError("this Python lays out tuples in another way")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(new))
    slot.value = id(new)
