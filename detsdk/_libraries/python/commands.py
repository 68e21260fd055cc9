"""Commands get their key in a variable, which a start-up hook reads in each Python among them."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any

from detsdk._contracts.controls import AbsentError
from detsdk._libraries.python import strays
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch, PatchWithAliases
from detsdk._random import lock_state, scopes, start_order
from detsdk._system import ranks
from detsdk._system.environ import (
    PARENT_VARIABLE,
    SEEDED_VARIABLE,
    STARTUP_FOLDER,
    exported_variables,
)


def startup_path(environment: Mapping[str, str]) -> str:
    """A PYTHONPATH that puts detsdk's `sitecustomize` first."""
    path = environment.get("PYTHONPATH")
    others = path.split(os.pathsep) if path else []  # an empty entry is the working directory
    return os.pathsep.join(dict.fromkeys([STARTUP_FOLDER, *others]))


@functools.cache
def _has_startup_hook() -> bool:
    """It is missing where detsdk is on the path without having been installed."""
    import site

    folders = [
        *site.getsitepackages(),
        *([site.getusersitepackages()] if site.ENABLE_USER_SITE else []),
    ]
    return any(os.path.isfile(os.path.join(folder, "detsdk.pth")) for folder in folders)


def _count_launch(environment: Mapping[str, str]) -> int:
    """How often this rank was started before. A restart by torchrun is the same job."""
    rank, process = ranks.variables(environment), scopes.root()
    if process is None or rank in ({}, ranks.variables()) or "TORCHELASTIC_RUN_ID" in environment:
        return 0
    return process.count(f"launch {ranks.label(environment)}")


def _variables(
    environment: Mapping[Any, Any], doubt: strays.Doubt | None, *, is_python: bool
) -> dict[str, str]:
    key = scopes.next_key("command", scopes.site("subprocess", "os", "asyncio"))
    # Anything else may start several Pythons, which must not share the key.
    ticket = None if is_python or key is None else start_order.issue()
    more = {"ticket": ticket, "host": start_order.host(), "launch": _count_launch(environment)}
    variables = {PARENT_VARIABLE: lock_state.child_config(key, **more, answer=doubt and doubt.word)}
    if is_python and not _has_startup_hook():
        variables["PYTHONPATH"] = startup_path(environment)
    return variables


def _is_python(call: Mapping[str, Any]) -> bool:
    command = call.get("executable") or call["args"]
    if isinstance(command, (list, tuple)) and command:
        command = command[0]
    if call.get("shell") or not isinstance(command, (str, bytes, os.PathLike)):
        return False
    return strays.is_python(os.fsdecode(command))


def _words(call: Mapping[str, Any]) -> list[str]:
    command = call["args"]
    parts = command if isinstance(command, (list, tuple)) else [command]
    words = [os.fsdecode(each) for each in parts if isinstance(each, (str, bytes, os.PathLike))]
    return ["sh", "-c", *words] if call.get("shell") else words


def _process_environment() -> Mapping[str, str]:
    """What a child inherits. `os.environ` misses what `os.putenv` and native code have set."""
    if os.name != "posix":
        return os.environ
    import ctypes

    table = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.pythonapi, "environ")
    entries = (
        itertools.takewhile(
            lambda entry: entry is not None, map(table.__getitem__, itertools.count())
        )
        if table
        else ()
    )
    pairs = [os.fsdecode(entry).partition("=") for entry in entries]
    return {name: value for name, sign, value in reversed(pairs) if name and sign}


def _environment(call: Mapping[str, Any]) -> tuple[Any, strays.Doubt | None]:
    given, is_python = call.get("env"), _is_python(call)
    doubt = strays.doubt_about(_words(call), is_reached=True)
    if given is None:
        inherited = _process_environment()
        return {**inherited, **_variables(inherited, doubt, is_python=is_python)}, doubt
    if not isinstance(given, Mapping) or given.get(SEEDED_VARIABLE) == "":  # a launch of its own
        return given, None
    ours = exported_variables()
    if not is_python and not any(name in given for name in ours):
        # The program has built this environment, and may depend on all of it.
        doubt = strays.doubt_about(_words(call), is_reached=False)
        if doubt is None:
            return given, None
    if any(isinstance(name, bytes) for name in given):
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    variables = _variables(given, doubt, is_python=is_python)
    return {**(ours if is_python else {}), **given, **variables}, doubt


def _bequeathing(original: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(original)
    _process_environment()  # fail now, and not in the program's call
    if "env" not in signature.parameters:
        raise TypeError("another tool has replaced Popen.__init__")

    @functools.wraps(original)
    def init(*args: Any, **kwargs: Any) -> None:
        try:
            call = signature.bind(*args, **kwargs)
        except TypeError:
            return original(*args, **kwargs)  # let it raise its own error
        call.arguments["env"], doubt = _environment(call.arguments)
        original(*call.args, **call.kwargs)
        if doubt is not None:
            strays.await_answer(doubt, lambda: args[0].returncode)
        return None

    return init


def _settling(original: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(original)
    def wait(*args: Any, **kwargs: Any) -> int:
        status = original(*args, **kwargs)
        strays.complain()
        return status

    return wait


def patch_popen() -> list[Patch]:
    popen = loaded("subprocess").Popen
    return [Patch(popen, "__init__", _bequeathing), Patch(popen, "wait", _settling)]


def _bequeathing_to_program(original: Callable[..., Any]) -> Callable[..., Any]:
    """For `os.execve` and `os.posix_spawn`, which both take a path, arguments and variables."""

    @functools.wraps(original)
    def start(path: Any, argv: Any, env: Any, **kwargs: Any) -> Any:
        is_ours = scopes.site("os").module.startswith(("detsdk.", "subprocess"))
        if not is_ours and _is_python({"args": path}) and isinstance(env, Mapping):
            env = _environment({"args": [path], "env": env})[0]
        return original(path, argv, env, **kwargs)

    start.__module__ = "os"  # pickle looks it up there
    return start


def _bequeathing_to_successor(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    @functools.wraps(original)
    def execv(path: Any, argv: Any, /) -> None:
        if _is_python({"args": path}):
            os.execve(path, argv, _process_environment())
        original(path, argv)

    execv.__module__ = "os"
    return execv


def _bequeathing_to_shell(original: Callable[[Any], int]) -> Callable[[Any], int]:
    @functools.wraps(original)
    def system(command: Any) -> int:
        import shlex

        # In the command, because threads that set a variable in turn would take each other's.
        doubt = strays.doubt_about(_words({"args": command, "shell": True}), is_reached=True)
        [(name, value)] = _variables({}, doubt, is_python=False).items()
        status = original(f"export {name}={shlex.quote(value)}; {os.fsdecode(command)}")
        if doubt is not None and not os.fsdecode(command).rstrip().endswith("&"):
            strays.await_answer(doubt, lambda: status)
            strays.complain()
        return status

    system.__module__ = "os"  # pickle looks it up there
    return system


def patch_system() -> list[Patch]:
    if os.name != "posix":
        raise AbsentError("it needs a POSIX shell; use subprocess")
    starters = [name for name in ("execve", "posix_spawn", "posix_spawnp") if hasattr(os, name)]
    return [
        PatchWithAliases(os, "system", _bequeathing_to_shell),
        Patch(os, "execv", _bequeathing_to_successor),
        *(Patch(os, name, _bequeathing_to_program) for name in starters),
    ]
