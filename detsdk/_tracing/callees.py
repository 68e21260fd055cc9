"""What a call is: the user's own, a source of chance, or some other library's."""

from __future__ import annotations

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
    "builtins",
    "math",
    "statistics",
    "logging",
    "json",
    "csv",
    "io",
    "time",
    "numpy",
    "pathlib",
    "posixpath",
    "pickle",
    "_pickle",
    "datetime",
)
_PREDICTABLE_METHODS = frozenset(
    ("item", "tolist", "numpy", "detach", "cpu", "format", "join", "hexdigest", "tobytes", "write")
)
_ALIASES = {"posix": "os", "nt": "os", "_datetime": "datetime", "_io": "io", "_csv": "csv"}
_tables = [_SOURCES, *(library.sources for library in all_libraries())]
_patterns = {
    kind: re.compile("|".join(table[kind] for table in _tables if kind in table))
    for kind in dict.fromkeys(kind for table in _tables for kind in table)
}


class Callee(NamedTuple):
    name: str
    is_users: bool
    source: str | None
    #: Whether it may draw from a global generator unseen.
    is_third_party: bool
    is_predictable: bool


_known: dict[str, Callee] = {}


def is_predictable_method(name: str) -> bool:
    return name in _PREDICTABLE_METHODS


def receiver_of(found: Found) -> Any:
    """The object whose method it is, or that is called itself. MISSING for a plain function."""
    value = found.value
    if not found.is_complete:
        receiver = value
    elif type(value) is MethodType or _is_bound_builtin(value):
        receiver = value.__self__
    elif hasattr(type(value), "__get__") or isinstance(value, type):
        is_method = found.owner is not MISSING and _is_on_class(found.owner, value)
        receiver = found.owner if is_method else MISSING
    else:
        receiver = MISSING if _is_function_like(value) else value
    is_namespace = receiver is None or issubclass(type(receiver), (ModuleType, type))
    return MISSING if is_namespace else receiver


def _is_function_like(value: Any) -> bool:
    """As a ufunc is, and unlike a model."""
    has_name = "__name__" in (instance_dict(value) or ())
    return has_name or on_class(type(value), "__name__") is not MISSING


def _is_bound_builtin(value: Any) -> bool:
    return type(value).__name__ in ("builtin_function_or_method", "builtin_method")


def _is_on_class(owner: Any, value: Any) -> bool:
    return any(each is value for base in type(owner).__mro__ for each in _named(base, value))


def _named(kind: type, value: Any) -> Any:
    name = getattr(value, "__name__", "")
    return [vars(kind)[name]] if name in vars(kind) else vars(kind).values()


def identify(found: Found, receiver: Any, last_name: str) -> Callee:
    function = found.value
    if found.is_complete and function is receiver:
        function = on_class(type(receiver), "__call__")
    function = getattr(function, "__func__", function) if type(function) is MethodType else function
    while (
        type(function) is FunctionType and type(vars(function).get("__wrapped__")) is FunctionType
    ):
        function = vars(function)["__wrapped__"]
    if type(function) is FunctionType and is_program_file(function.__code__.co_filename):
        return Callee(function.__qualname__, True, None, False, True)
    if found.is_complete and isinstance(function, type) and _has_users_constructor(function):
        return Callee(function.__qualname__, True, None, False, True)
    name = _full_name(found, function, receiver, last_name)
    if name not in _known:
        _known[name] = _library_callee(name)
    return _known[name]


def _has_users_constructor(kind: type) -> bool:
    code = getattr(on_class(kind, "__init__"), "__code__", None)
    return (
        is_users_class(kind)
        and code is not None
        and not code.co_filename.startswith("<")
        and is_program_file(code.co_filename)
    )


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


def _library_callee(name: str) -> Callee:
    package = name.partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None)
    is_standard = package in sys.modules and (path is None or is_stdlib_file(path))
    source = next((kind for kind, pattern in _patterns.items() if pattern.fullmatch(name)), None)
    is_predictable = package in _PREDICTABLE or is_predictable_method(name.rpartition(".")[2])
    is_third_party = not is_standard and package != "numpy"
    return Callee(name, False, source, is_third_party, is_predictable or source == "clock")
