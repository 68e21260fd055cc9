"""The CPU, the GPUs and the environment variables."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path
from typing import Any

from detsdk._config.settings import OPTION_VARIABLES
from detsdk._libraries import all_libraries
from detsdk._system.cpus import allowed_cpus, usable_cores
from detsdk.errors import describe

# The features by which libraries choose their kernels.
CPU_FEATURES = re.compile(r"sse4_2|avx\w*|fma|f16c|amx\w*|neon|asimd\w*|sve2?|sme2?|bf16|i8mm")
_GPU_FIELDS = {
    "name": "name",
    "driver": "driver_version",
    "memory": "memory.total",
    "compute_capability": "compute_cap",
}
NO_DRIVER = "no NVIDIA driver found (nvidia-smi is not on the PATH)"


def cpu() -> dict[str, Any]:
    model, features = cpu_model_and_features()
    return {
        "model": model,
        "logical_cpus": len(allowed_cpus()),
        "usable_cores": usable_cores(),
        "features": features,
    }


def cpu_model_and_features() -> tuple[str, list[str]]:
    model, flags = _cpu_model_and_flags()
    return model, sorted({flag for flag in flags if CPU_FEATURES.fullmatch(flag)})


def _cpu_model_and_flags() -> tuple[str, list[str]]:
    info = Path("/proc/cpuinfo")
    if info.exists():
        first_cpu = info.read_text().partition("\n\n")[0]
        fields = dict(re.findall(r"^(\S.*?)\s*: ?(.*)", first_cpu, re.MULTILINE))
        flags = fields.get("flags") or fields.get("Features", "")
        return fields.get("model name") or platform.machine(), flags.split()
    from detsdk._libraries.numpy import cpu_features

    return platform.processor() or platform.machine(), [
        name.lower() for name in cpu_features.present()
    ]


def gpus() -> tuple[list[dict[str, str]], str | None]:
    """The NVIDIA GPUs, and why there are none to list."""
    import shutil

    program = shutil.which("nvidia-smi")
    if program is None:
        has_device = os.path.exists("/dev/nvidiactl")
        return [], "an NVIDIA device is present, but nvidia-smi is not" if has_device else NO_DRIVER
    found, note = _ask_driver(program, list(_GPU_FIELDS))
    # Older drivers refuse to give the compute capability.
    return (found, note) if found else _ask_driver(program, list(_GPU_FIELDS)[:-1])


def _ask_driver(program: str, names: list[str]) -> tuple[list[dict[str, str]], str | None]:
    import subprocess

    query = ",".join(_GPU_FIELDS[name] for name in names)
    command = [program, f"--query-gpu={query}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return [], f"nvidia-smi failed: {describe(error)}"
    rows = [line.rsplit(", ", len(names) - 1) for line in answer.stdout.splitlines()]
    if answer.returncode or not rows or any(len(row) != len(names) for row in rows):
        return [], f"nvidia-smi failed: {(answer.stdout or answer.stderr).strip()[:200]}"
    return [dict(zip(names, row)) for row in rows], None


def variables() -> dict[str, str]:
    """Only variables known by name: any other may hold a secret."""
    names = set(OPTION_VARIABLES.values())
    for library in all_libraries():
        names.update(library.variables)
        for spec in library.control_specs.values():
            names.update(spec.exports, spec.portable_exports)
    return {name: os.environ[name] for name in sorted(names) if name in os.environ}
