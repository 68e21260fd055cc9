"""What a call is: the user's own, a source of chance, or some other library's."""

from __future__ import annotations

import functools
import re
import sys
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from detsdk._libraries import all_libraries
from detsdk._python.modules import is_stdlib_file
from detsdk._python.objects import instance_dict, is_users_class
from detsdk._run_context.program_code import is_program_file
from detsdk._tracing.lookup import MISSING, Found, on_class

#: By the full name of the function or class. The libraries' manifests add theirs.
_SOURCES = {
    "clock": r"time\.(time|monotonic|perf_counter|\w+_time|clock_gettime)(_ns)?"
    r"|time\.(strftime|localtime|gmtime|ctime|asctime)|os\.times"
    r"|datetime\.date(time)?\.(now|utcnow|today)|timeit\..*"
    r"|resource\.getrusage|asyncio\..*\.time",
    "process-id": r"os\.getp?pid|_thread\.get_(ident|native_id)"
    r"|multiprocessing\.process\.current_process|threading\.current_thread",
    "entropy": r"os\.(urandom|getrandom)|secrets\.(token_\w+|randbelow)|uuid\.uuid[1467]"
    r"|random\.SystemRandom.*|_?ssl\.RAND_bytes|tempfile\.(mk\w*temp|\w*Temporary\w+)",
    "address": r"builtins\.id",
    "hash": r"builtins\.hash",
    "completion-order": r"(concurrent\.futures\._base|asyncio\.tasks)\.(as_completed|wait)"
    r"|.*\.imap_unordered|multiprocessing\.connection\.wait",
    "queue": r"(_?queue|multiprocessing\.queues|asyncio\.queues)\.\w*Queue\.get(_nowait)?",
    "files": r"os\.(listdir|scandir|walk|stat)|genericpath\.\w+|glob\.i?glob"
    r"|pathlib\.(.*\.)?\w*Path\.(exists|is_file|is_dir|iterdir|r?glob|stat)",
}
#: Calls of these modules give the same result for the same arguments, or are listed above.
_PREDICTABLE = (
    *("builtins", "math", "statistics", "logging", "json", "csv", "io", "time", "numpy"),
    *("pathlib", "posixpath", "pickle", "_pickle", "datetime"),
)
PREDICTABLE_METHODS = frozenset(
    ("item", "tolist", "numpy", "detach", "cpu", "format", "join", "hexdigest", "tobytes", "write")
)
_ALIASES = {"posix": "os", "nt": "os", "_datetime": "datetime", "_io": "io", "_csv": "csv"}
_BOUND_BUILTINS = ("builtin_function_or_method", "builtin_method")
_tables = [_SOURCES, *(library.sources for library in all_libraries())]
_patterns = {
    kind: re.compile("|".join(table[kind] for table in _tables if kind in table))
    for kind in dict.fromkeys(kind for table in _tables for kind in table)
}


class Callee(NamedTuple):
    """A function that a statement calls."""

    name: str
    is_users: bool = False
    #: The kind of chance that it brings in, such as "clock".
    source: str | None = None
    #: Whether it may draw from a global generator unseen.
    is_third_party: bool = False
    is_predictable: bool = False


def receiver_of(found: Found) -> Any:
    """The object whose method it is, or that is called itself. MISSING for a plain function."""
    value = found.value
    if not found.is_complete:
        receiver = value
    elif type(value) is MethodType or type(value).__name__ in _BOUND_BUILTINS:
        receiver = value.__self__
    elif hasattr(type(value), "__get__") or isinstance(value, type):
        is_method = found.owner is not MISSING and _is_on_class(found.owner, value)
        # A library can wrap one object's method, as a scheduler does its optimizer's `step`.
        name = value.__name__ if type(value) is FunctionType else ""
        if (instance_dict(found.owner) or {}).get(name) is value:
            is_method = on_class(type(found.owner), name) is not MISSING
        receiver = found.owner if is_method else MISSING
    else:
        receiver = MISSING if _is_function_like(value) else value
    is_namespace = receiver is None or issubclass(type(receiver), (ModuleType, type))
    return MISSING if is_namespace else receiver


def _is_function_like(value: Any) -> bool:
    """Whether it has a name, as a ufunc does and a model does not."""
    has_name = "__name__" in (instance_dict(value) or ())
    return has_name or on_class(type(value), "__name__") is not MISSING


def _is_on_class(owner: Any, value: Any) -> bool:
    name, tables = getattr(value, "__name__", ""), map(vars, type(owner).__mro__)
    candidates = ([table[name]] if name in table else table.values() for table in tables)
    return any(each is value for members in candidates for each in members)


def identify(found: Found, receiver: Any, last_name: str) -> Callee:
    """The function behind a call."""
    function = found.value
    if found.is_complete and function is receiver:
        function = on_class(type(receiver), "__call__")
    function = function.__func__ if type(function) is MethodType else function
    while type(function) is FunctionType is type(vars(function).get("__wrapped__")):
        function = vars(function)["__wrapped__"]
    is_users = type(function) is FunctionType and is_program_file(function.__code__.co_filename)
    if is_users or (found.is_complete and _has_users_constructor(function)):
        return Callee(function.__qualname__, is_users=True, is_predictable=True)
    return _library_callee(_full_name(found, function, receiver, last_name))


def _has_users_constructor(kind: Any) -> bool:
    if not (isinstance(kind, type) and is_users_class(kind)):
        return False
    code = getattr(on_class(kind, "__init__"), "__code__", None)
    return code is not None and code.co_filename[:1] != "<" and is_program_file(code.co_filename)


def _full_name(found: Found, function: Any, receiver: Any, last_name: str) -> str:
    if receiver is not MISSING:
        kind = type(receiver)
        method = "" if found.value is receiver and found.is_complete else f".{last_name}"
        module, name = kind.__module__, kind.__qualname__ + method
    elif not found.is_complete:
        module, name = getattr(function, "__name__", ""), last_name
    else:
        home = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
        holder = found.owner.__name__ if type(found.owner) is ModuleType else ""
        module = getattr(function, "__module__", "") or getattr(home, "__module__", holder)
        module = module or type(function).__module__.replace("builtins", "unknown")
        name = getattr(function, "__qualname__", None) or last_name
    return f"{_ALIASES.get(str(module), module)}.{name}"


@functools.cache
def _library_callee(name: str) -> Callee:
    package = name.partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None)
    is_standard = package in sys.modules and (path is None or is_stdlib_file(path))
    source = next((kind for kind, pattern in _patterns.items() if pattern.fullmatch(name)), None)
    is_predictable = package in _PREDICTABLE or name.rpartition(".")[2] in PREDICTABLE_METHODS
    is_third_party = not is_standard and package != "numpy"
    return Callee(name, False, source, is_third_party, is_predictable or source == "clock")
