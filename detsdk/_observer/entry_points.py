"""Finding the functions that hold a program's body, such as `main`, and seeing them return.

Their variables are gone once they return, and a trace hook would slow the whole run. So just
before a module runs, each such function's code is exchanged for the same code inside
`try: ... finally:`, with a call that reports the variables.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType
from typing import Any, Union

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]

_HOOK = "_detsdk_on_return"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_UNASSIGNED = (ast.Expr, ast.Return, ast.Raise)
_FILLERS = ("append", "extend", "setdefault", "update")
_REPEATING = (
    *(ast.For, ast.AsyncFor, ast.While, ast.Lambda, ast.ClassDef, *_FUNCTIONS),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
)
#: These call the function that they are given. Others may compile it, which the hook would break.
_LAUNCHERS = re.compile(r"\b(run|Fire|spawn|launch|notebook_launcher)$")
_COMMANDS = re.compile(r"main|command|option|argument|wrap")
_HARMLESS_DECORATORS = re.compile(rf"{_COMMANDS.pattern}|no_grad|inference_mode|record|catch")
_AS_THEY_FINISH = re.compile(r"as_completed|imap_unordered")
_FROM_A_QUEUE = re.compile(r"[^\n]* = .*\.get(_nowait)?\(\)")


def names_in(module: CodeType) -> set[str]:
    """The functions and methods that a module defines."""
    return {code.co_name for *_, code in _constants(module)}


def called_once(module: ast.Module) -> set[str]:
    """What a script calls once, from its top level or its main(), and names nowhere else."""
    bodies = [module.body, *(f.body for f in _definitions(module) if f.name == "main")]
    uses = _uses(module)
    return {name for body in bodies for name in _called_by(body) if uses[name] == 1}


def find(module: ast.Module, wanted: Iterable[str], *, is_main: bool) -> list[Function]:
    """The wanted functions, a script's commands, and what these call just once."""
    counts, uses = Counter(each.name for each in _definitions(module)), _uses(module)
    defined = {each.name: each for each in _definitions(module) if counts[each.name] == 1}
    waiting = [name for name in wanted if name == "main" or uses[name] <= 1]
    if is_main:
        waiting += [name for name, each in defined.items() if _is_command(each)]
    found: dict[str, Function] = {}
    while waiting:
        function = defined.get(name := waiting.pop())
        if function is not None and name not in found and _can_be_wrapped(function):
            found[name] = function
            waiting += [name for name in _called_by(function.body) if uses[name] == 1]
    return list(found.values())


def _definitions(module: ast.Module) -> Iterator[Function]:
    classes = [each.body for each in module.body if isinstance(each, ast.ClassDef)]
    nodes = (each for body in (module.body, *classes) for each in body)
    return (each for each in nodes if isinstance(each, _FUNCTIONS))


def _name_of(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)


def _uses(module: ast.Module) -> Counter[str | None]:
    return Counter(map(_name_of, ast.walk(module)))


def _once(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that run at most once when these do."""
    for node in nodes:
        if not isinstance(node, _REPEATING):
            yield node
            yield from _once(ast.iter_child_nodes(node))


def _called_by(body: Sequence[ast.stmt]) -> Iterator[str]:
    """The functions that a body calls once. What one returns into a variable is seen there."""
    statements = (each for each in _once(body) if isinstance(each, _UNASSIGNED))
    for call in (each for each in _once(statements) if isinstance(each, ast.Call)):
        handed = call.args[:1] if _LAUNCHERS.search(ast.unparse(call.func)) else []
        yield from filter(None, map(_name_of, (call.func, *handed)))


def _is_command(function: Function) -> bool:
    return any(_COMMANDS.search(ast.unparse(each)) for each in function.decorator_list)


def _can_be_wrapped(function: Function) -> bool:
    return all(_HARMLESS_DECORATORS.search(ast.unparse(each)) for each in function.decorator_list)


def left_by_chance(body: Sequence[ast.stmt]) -> frozenset[str]:
    """The variables of loops that take results as they finish, which hold whichever came last."""
    scope = (each for each in body if not isinstance(each, (*_FUNCTIONS, ast.ClassDef)))
    loops = (node for each in scope for node in ast.walk(each) if _takes_what_comes(node))
    return frozenset(name for loop in loops for name in _set_anew(loop))


def filled_by_chance(module: ast.Module) -> frozenset[str]:
    """The lists and dicts that workers, or a loop over their results, fill as they finish."""
    names: set[str] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Assign) and _AS_THEY_FINISH.search(ast.unparse(node.value)):
            names.update(filter(None, map(_name_of, node.targets)))
        elif _takes_what_comes(node):
            names |= _filled_in(node)
        elif isinstance(node, _FUNCTIONS):  # what it fills and has not made is shared
            names |= _filled_in(node) - _set_anew(node)
    return frozenset(names)


def _filled_in(node: ast.AST) -> set[str]:
    filled = (
        each.value
        for each in ast.walk(node)
        if (isinstance(each, ast.Attribute) and each.attr in _FILLERS)
        or (isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store))
    )
    return {part.id for each in filled for part in ast.walk(each) if isinstance(part, ast.Name)}


def _takes_what_comes(node: ast.AST) -> bool:
    if isinstance(node, (ast.For, ast.AsyncFor)) and _AS_THEY_FINISH.search(ast.unparse(node.iter)):
        return True
    is_loop = isinstance(node, (ast.For, ast.AsyncFor, ast.While))
    return is_loop and any(_FROM_A_QUEUE.fullmatch(ast.unparse(each)) for each in node.body)  # type: ignore[attr-defined]


def _set_anew(loop: ast.AST) -> set[str]:
    """The loop's variables, without those that gather something over its passes."""

    def names(node: ast.AST, context: type) -> set[str]:
        variables = (each for each in ast.walk(node) if isinstance(each, ast.Name))
        return {each.id for each in variables if isinstance(each.ctx, context)}

    gathering: set[str] = set()
    for node in ast.walk(loop):
        if isinstance(node, ast.AugAssign):
            gathering |= names(node, ast.Store)
        elif isinstance(node, ast.Assign):
            gathering |= names(node, ast.Store) & names(node, ast.Load)
    return names(loop, ast.Store) - gathering


def _constants(module: CodeType, depth: int = 0) -> Iterator[tuple[CodeType, int, CodeType]]:
    """The code of its functions, classes and methods, each after its holder and its place there."""
    for position, each in enumerate(module.co_consts):
        if isinstance(each, CodeType):
            yield module, position, each
            if not depth and not each.co_flags & inspect.CO_OPTIMIZED:
                yield from _constants(each, 1)


def _start(code: CodeType) -> tuple[str, int]:
    return code.co_name, code.co_firstlineno


def codes_of(module: CodeType, functions: Iterable[Function]) -> list[CodeType]:
    """The code objects of these functions."""
    starts = {(f.name, min(each.lineno for each in (f, *f.decorator_list))) for f in functions}
    return [code for *_, code in _constants(module) if _start(code) in starts]


def set_hook(on_return: Callable[[], None]) -> None:
    """Say what the functions that were given to `add_hook` call."""
    setattr(builtins, _HOOK, on_return)


def add_hook(module: CodeType, tree: ast.Module, functions: Sequence[Function]) -> None:
    """Have the functions call the hook as they return. It changes `tree` too."""
    for function in functions:
        docstring = function.body[: ast.get_docstring(function) is not None]
        call = ast.Expr(ast.Call(ast.Name(_HOOK, ast.Load()), [], []))
        block = ast.Try(function.body[len(docstring) :] or [ast.Pass()], [], [], [call])
        function.body = [*docstring, ast.copy_location(block, function.body[0])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has given them for the original
        ast.fix_missing_locations(tree)
        hooked = compile(tree, module.co_filename, "exec", dont_inherit=True)
    by_start = {_start(code): code for code in codes_of(hooked, functions)}
    for holder, position, code in list(_constants(module)):
        if _start(code) in by_start:
            _replace_item(holder.co_consts, position, by_start[_start(code)])


def _replace_item(items: tuple[Any, ...], position: int, new: object) -> None:
    """Change a tuple in place: the code is about to run, and Python cannot exchange it."""
    import ctypes

    address = id(items) + tuple.__basicsize__ + position * tuple.__itemsize__
    slot = ctypes.c_void_p.from_address(address)
    if slot.value != id(items[position]):
        raise TypeError("this Python lays out tuples in another way")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(new))
    slot.value = id(new)
