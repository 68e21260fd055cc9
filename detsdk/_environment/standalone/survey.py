"""Reports this interpreter, and where the modules named as arguments are. It imports none."""

import importlib.util
import json
import os
import platform
import sys
from typing import Dict, Optional

MARK = "detsdk-answer:"


def markers() -> Dict[str, str]:
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": "{}.{}.{}".format(*sys.implementation.version),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version().rstrip("+"),
        "python_version": "{}.{}".format(*sys.version_info),
        "sys_platform": sys.platform,
    }


def _location(module: str) -> Optional[str]:
    spec = importlib.util.find_spec(module)
    return os.path.abspath(spec.origin) if spec and spec.origin and spec.has_location else None


if __name__ == "__main__":
    facts = {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "path": [os.path.abspath(entry) for entry in sys.path],
        "standard_library": os.path.dirname(os.__file__),
        "markers": markers(),
        "modules": {module: _location(module) for module in sys.argv[1:]},
    }
    print(MARK + json.dumps(facts))
