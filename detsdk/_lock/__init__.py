"""lock() and all that it does. This file has lock() itself, and the restart that may come first.

Python is restarted to fix hash order, where nobody could tell that it happened. All that is
imported before then is imported twice, so this file needs next to nothing that Python lacks.
"""

from __future__ import annotations

import os
import sys

from detsdk._python.modules import is_stdlib_file
from detsdk._system import DEBUG_VARIABLE, export, project_files, saved_variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Callable, Iterable, Mapping
    from types import FrameType, ModuleType
    from typing import Literal, NoReturn, SupportsIndex

    from detsdk._lock.report import LockReport
else:
    import _ast as ast  # the node classes, without the imports that `ast` brings

_HASH_SEED = "PYTHONHASHSEED"
_IMPORTS_WITH_OUTPUT = {"this", "antigravity", "__hello__", "__phello__"}
_HARMLESS_CALLS = {"int", "bool", "str", "len", "os.getenv", "os.environ.get"}
_WARNING_FILTERS = {"warnings.filterwarnings", "warnings.simplefilter"}
#: It cannot be in `lock_state`, which is imported after the restart.
_may_restart = True


def lock(
    seed: SupportsIndex | None = None,
    *,
    threads: SupportsIndex | None = None,
    ops: Literal["raise", "warn"] | None = None,
    tf32: bool | None = None,
    strict: bool | None = None,
    portable: bool | None = None,
    skip: Iterable[str] | None = None,
    exempt: Iterable[str] | None = None,
    include: Iterable[str] | None = None,
    nnpack: bool | None = None,
    onednn: bool | None = None,
    cudnn: bool | None = None,
    fill_memory: bool | None = None,
    worker_invariant: bool | None = None,
    batch_invariant: bool | None = None,
    receipt: str | os.PathLike[str] | None = None,
    renamed: Mapping[str, str] | None = None,
    **unknown: NoReturn,
) -> LockReport:
    """Seed and configure every supported library, now or when it is imported.

    It acts on the whole process. As a script's first statement it restarts the interpreter once,
    to fix hash order. `with lock(...):` restores the earlier state at the end of the block.

    An option left at None comes from DETSDK_*, then [tool.detsdk], then the default.

    Args:
        seed: 0 to 2**32 - 1, by default 0. Without one, a second call keeps the streams.
        threads: The count in every pool. By default the one that the program or its environment
            has chosen, else the usable physical cores. It is part of the result.
        ops: "raise" (the default) or "warn" at a torch operation with no deterministic kernel.
        tf32: Turn TF32 on or off. By default it is left, and reported.
        strict: Raise, and not warn, at a setting that is too late or has drifted, and at an
            advisory of severity `error`.
        portable: Give the same bits in NumPy and torch on any x86-64 CPU with AVX2, at a cost.
            It must come before their imports, and makes `threads` 2 unless that is given.
        skip: Groups ("seeds", "threads", ...), libraries or controls to leave alone.
        exempt: Modules or packages whose randomness is left random, as that of ids must be.
        include: Installed modules or packages whose every draw is to follow the seed.
        nnpack: False turns off NNPACK in torch and Caffe2.
        onednn: False turns off torch's oneDNN, and NNPACK too unless that is given.
        cudnn: False turns off cuDNN in torch, and loads Caffe and Caffe2 nets without it.
        fill_memory: False keeps torch from filling uninitialised memory with NaN.
        worker_invariant: Make draws depend on the sample or the task, and not on `num_workers`
            or `n_jobs`. It changes the numbers that a seed gives there.
        batch_invariant: Make torch's operations batch-invariant in every thread, as
            `batch_invariant()` does for one model. It changes their bits.
        receipt: A file in which to record each training step, for `detsdk compare`. A resumed
            job continues it, and no other run replaces it.
        renamed: The old name of each function, module or package that has been renamed, as in
            `{"add_noise": "augment"}`. Its unseeded generators then give their old numbers.

    Raises:
        DetsdkError: At bad input, before anything is changed. Under `strict` or `portable`,
            after the changes have been taken back.
    """
    arguments = dict(locals())
    if skip is None:
        restart_early(sys._getframe(1))
    from detsdk._lock import api

    return api.lock_with(arguments, unknown)


def forbid_restart() -> None:
    """Rule out a restart from now on."""
    global _may_restart
    _may_restart = False


def restart_early(caller: FrameType) -> None:
    """Restart before the options are read, unless one of them may say no or must be shown."""
    if not _may_restart or os.environ.get(_HASH_SEED):
        return
    is_debugged = os.environ.get(DEBUG_VARIABLE, "") not in ("", "0")
    if not (is_debugged or os.environ.get("DETSDK_SKIP") or _project_may_skip()):
        restart_if_invisible(caller)


def _project_may_skip() -> bool:
    try:
        for path in project_files():
            with open(path, "rb") as file:
                data = file.read()
            if b"\0" in data or (b"detsdk" in data and b"skip" in data):  # UTF-16 has zeros
                return True
    except OSError:  # reading the options reports it
        return True
    return False


def restart_if_invisible(
    caller: FrameType, debug: Callable[[str, str], None] | None = None
) -> None:
    """Restart Python with a fixed hash order. If this returns, the hash-order control tells why."""
    if not _may_restart:
        return
    forbid_restart()
    obstacle = _obstacle(caller)
    if debug:
        debug("restart", f"none, since {obstacle}" if obstacle else f"now, with {_HASH_SEED}=0")
    if obstacle:
        return
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    undo = saved_variable(_HASH_SEED)
    export(_HASH_SEED, "0")
    try:
        os.execve(sys.executable, [sys.executable, *vars(sys)["orig_argv"][1:]], os.environ)
    except OSError:
        undo()


def _obstacle(caller: FrameType) -> str:
    if os.environ.get(_HASH_SEED):  # as after a restart, so that there is never a second one
        return f"{_HASH_SEED} is set, by you or by an earlier restart"
    if not _can_restart():
        return "this Python cannot restart itself, or has a thread, a tracer or a prompt to lose"
    if not _is_plain_script(caller):
        return "lock() is not called at the top level of a script"
    if not _lock_comes_first(sys.modules["__main__"]):
        return "the script does something before lock()"
    return ""


def _can_restart() -> bool:
    flags = sys.flags
    monitoring = getattr(sys, "monitoring", None)
    return (
        os.name == "posix"
        and hasattr(sys, "orig_argv")
        and bool(sys.executable and flags.hash_randomization)
        and not (flags.ignore_environment or flags.inspect or getattr(sys, "frozen", False))
        and len(sys._current_frames()) == 1
        and not (sys.gettrace() or sys.getprofile())
        and not (monitoring and any(monitoring.get_tool(tool) for tool in range(6)))
    )


def _is_plain_script(caller: FrameType) -> bool:
    """Return whether it is a script's top level, with no debugger or profiler below it."""
    main = sys.modules.get("__main__")
    if main is None or caller.f_globals is not vars(main) or caller.f_locals is not vars(main):
        return False
    below = caller.f_back
    while below is not None:
        if below.f_globals.get("__name__") != "runpy":
            return False
        below = below.f_back
    path = vars(main).get("__file__", "")
    # /dev/stdin can be a regular file that has already been read.
    return os.path.isfile(path) and not path.startswith(("/dev/fd/", "/dev/stdin", "/proc/"))


def _lock_comes_first(main: ModuleType) -> bool:
    """Return whether a script's source proves that nothing has happened before its lock."""
    # `python -m a.b.c` has run a/__init__.py and a/b/__init__.py, and would run them again.
    package = main.__package__ or ""
    while package:
        statements = _statements(sys.modules.get(package))
        if statements is None or not all(map(_is_inert, statements)):
            return False
        package = package.rpartition(".")[0]
    return _starts_with_lock(_statements(main) or [])


def _statements(module: ModuleType | None) -> list[ast.stmt] | None:
    """Return a module's statements, or None if its source cannot be had."""
    path = getattr(module, "__file__", None)
    if path is None:
        return None if module is None else []  # a namespace package runs nothing
    try:
        with open(path, "rb") as file:
            tree: ast.Module = compile(
                file.read(), path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True
            )  # type: ignore[assignment]
        return list(tree.body)
    except (OSError, SyntaxError, ValueError):
        return None


def _starts_with_lock(statements: list[ast.stmt]) -> bool:
    names: dict[str, str] = {}
    for statement in statements:
        for local_name, target in _imports(statement):
            if target == "detsdk.auto":
                return True
            if not _is_inert_module(target):
                return False
            names[local_name] = target
        if not (_is_inert(statement) or _filters_warnings(statement, names)):
            return _begins_with_lock_call(statement, names)
    return False


def _imports(statement: ast.stmt) -> list[tuple[str, str]]:
    if isinstance(statement, ast.Import):
        return [(alias.asname or alias.name, alias.name) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        source = "." * statement.level + (statement.module or "")
        return [(alias.asname or alias.name, f"{source}.{alias.name}") for alias in statement.names]
    return []


def _is_inert(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    imports = _imports(statement)
    return bool(imports) and all(_is_inert_module(target) for _, target in imports)


def _filters_warnings(statement: ast.stmt, names: dict[str, str]) -> bool:
    """Return whether it only sets a filter, which must come before the lock to silence it."""
    calls = [_callee(each, names) for each in _nodes(statement) if isinstance(each, ast.Call)]
    return isinstance(statement, ast.Expr) and len(calls) == 1 and calls[0] in _WARNING_FILTERS


def _is_inert_module(name: str) -> bool:
    top = name.partition(".")[0]
    if top == "detsdk":
        return True
    if top in _IMPORTS_WITH_OUTPUT or top not in vars(sys).get("stdlib_module_names", ()):
        return False
    path = getattr(sys.modules.get(top), "__file__", None)
    return path is None or is_stdlib_file(path)  # the user may have a module of the same name


def _begins_with_lock_call(statement: ast.stmt, names: dict[str, str]) -> bool:
    node: ast.expr | None = None
    if isinstance(statement, (ast.Expr, ast.Assign, ast.AnnAssign)):
        node = statement.value
    elif isinstance(statement, ast.With):
        node = statement.items[0].context_expr
    elif isinstance(statement, ast.Assert):
        node = statement.test
    # Descend to what is evaluated first, as in `print(detsdk.lock(1).ok)`.
    while isinstance(node, (ast.Call, ast.Attribute)):
        if isinstance(node, ast.Attribute):
            node = node.value
        elif _callee(node, names) == "detsdk.lock":
            calls = [each for each in _nodes(node) if isinstance(each, ast.Call)]
            return all(_callee(call, names) in _HARMLESS_CALLS for call in calls[1:]) and not any(
                isinstance(each, (ast.Starred, ast.comprehension)) for each in _nodes(node)
            )
        else:
            node = node.args[0] if isinstance(node.func, ast.Name) and node.args else node.func
    return False


def _callee(call: ast.Call, names: dict[str, str]) -> str:
    node, rest = call.func, ""
    while isinstance(node, ast.Attribute):
        rest = f".{node.attr}{rest}"
        node = node.value
    return names.get(node.id, node.id) + rest if isinstance(node, ast.Name) else ""


def _nodes(value: object) -> list[ast.AST]:
    """A node, and then all that are inside it."""
    if isinstance(value, ast.AST):
        return [value, *_nodes([getattr(value, name, None) for name in value._fields])]
    return [node for each in value for node in _nodes(each)] if isinstance(value, list) else []
