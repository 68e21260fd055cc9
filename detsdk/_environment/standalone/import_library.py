"""Imports a library, and reports what it says of itself. The argument is the request, as JSON."""

import importlib.util
import json
import sys
from typing import Any, Dict


def _borrow(name: str, path: str) -> None:
    """Load one of the auditor's modules, without the rest of its environment."""
    spec: Any = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _describe(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def _facts(request: Dict[str, Any]) -> Dict[str, Any]:
    try:
        module = importlib.import_module(request["module"])
    except Exception as error:  # noqa: BLE001  # this is the finding
        return {"error": _describe(error)}
    version = getattr(module, "__version__", None)
    facts = {"version": version and str(version)}
    if sys.version_info < (3, 9):  # too old for detsdk
        return facts
    try:
        for name, path in request["borrowed"].items():
            if name not in sys.modules:
                _borrow(name, path)
        # Not through the registry: this Python may have no TOML parser.
        from detsdk._contracts import Library
        from detsdk._libraries.blas import describe_pools

        facts["pools"] = describe_pools()
        facts["build"] = Library(**request["library"]).build.inspect_build()
    except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
        facts["build"] = {"unknown": _describe(error)}
    return facts


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    print(asked["mark"] + json.dumps(_facts(asked)), flush=True)
