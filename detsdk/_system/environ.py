"""Setting environment variables, and remembering which of them are detsdk's."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

#: Holds what a child needs to lock itself. detsdk.pth names it too.
PARENT_VARIABLE = "_DETSDK_PARENT"
#: Under `detsdk run`, who has taken the seed. Empty until a process does.
SEEDED_VARIABLE = "_DETSDK_SEEDED"
#: On PYTHONPATH, it locks a Python that has no detsdk.pth.
STARTUP_FOLDER = os.path.normpath(os.path.join(__file__, "../../_lock/_startup"))
# Lists what detsdk has exported, so that a later lock() or a child does not take it for the user's.
_EXPORTED = "_DETSDK_EXPORTED"


def _exported() -> dict[str, str]:
    import json

    return dict(json.loads(os.environ.get(_EXPORTED, "{}")))


def exported_variables() -> dict[str, str]:
    """What detsdk has set, and its own note of that."""
    names = [name for name in (*_exported(), _EXPORTED) if name in os.environ]
    return {name: os.environ[name] for name in names if name == _EXPORTED or not users_value(name)}


def users_value(name: str) -> str | None:
    """The variable's value, unless it is empty or detsdk set it."""
    value = os.environ.get(name)
    return value if value and _exported().get(name) != value else None


def _put(name: str, value: str | None, *, ours: bool) -> None:
    import json

    exported = _exported()
    exported.pop(name, None)
    if ours and value is not None:
        exported[name] = value
    for key, text in (name, value), (_EXPORTED, json.dumps(exported) if exported else None):
        if text is None:
            os.environ.pop(key, None)
        else:
            os.environ[key] = text


def saved_variable(name: str) -> Callable[[], object]:
    before = os.environ.get(name)
    was_ours = name in _exported() and users_value(name) is None
    return lambda: _put(name, before, ours=was_ours)


def saved_environment() -> Callable[[], None]:
    """A function that puts all of `os.environ` back as it is now."""
    before = dict(os.environ)

    def restore() -> None:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())

    return restore


def export(name: str, value: str) -> None:
    _put(name, value, ours=True)


def environment_with(name: str, value: str) -> dict[str, str]:
    """For a restart, which should not wait for json's import. Neither text needs escaping."""
    if _EXPORTED not in os.environ:
        return {**os.environ, name: value, _EXPORTED: f'{{"{name}": "{value}"}}'}
    undo = saved_variable(name)
    export(name, value)
    environment = dict(os.environ)
    undo()
    return environment
