"""Environments and advisories for the audit to read."""

import base64
import hashlib
import json
import os
import sysconfig
import venv
from pathlib import Path

from support import cli, script


def audited(*options, **how):
    return json.loads(cli("audit", "--format", "json", *options, **how).stdout)


def ids(report):
    return {each["id"] for each in report["findings"]}


def install(name, version, source="", site="site", needs=()):
    """Lay a release out as `pip install --upgrade --target` does."""
    files = {"__init__.py": source, "version.py": f'_version = "{version}"\n', "core.so": "12345"}
    rows = []
    for file, text in files.items():
        script(text, f"{site}/{name}/{file}")
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        rows.append(f"{name}/{file},sha256={digest.rstrip('=')},{len(text)}\n")
    folder = Path(f"{site}/{name}-{version}.dist-info")
    script("".join(rows), folder / "RECORD")
    requires = "".join(f"Requires-Dist: {each}\n" for each in needs)
    script(f"Name: {name}\nVersion: {version}\n{requires}", folder / "METADATA")
    return folder


def other_python():
    """An empty environment in ./env: its Python, and its folder of packages."""
    venv.create("env", symlinks=os.name == "posix")
    paths = sysconfig.get_paths("nt" if os.name == "nt" else "posix_prefix", {"base": "env"})
    return os.path.join(paths["scripts"], "python"), Path(paths["purelib"])


def advisory(name, probe=None, more="", **fields):
    """Write one about the package `thing` into ./ours."""
    table = {
        "packages": ["thing"],
        "affected": [">=1.2,<1.4"],
        "severity": "error",
        "effect": "wrong-result",
        "summary": "It adds wrongly.",
        "fix": "Upgrade.",
        "evidence": "reported",
        "sources": ["https://example.org/1"],
        **fields,
    }
    lines = [f"{key} = {json.dumps(value)}" for key, value in table.items() if value is not None]
    script("\n".join([*lines, more]), f"ours/{name}.toml")
    if probe is not None:
        script(probe, f"ours/{name}.py")
