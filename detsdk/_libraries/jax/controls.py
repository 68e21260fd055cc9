"""What lock() sets in JAX."""

from __future__ import annotations

import dataclasses
import functools
import mmap
import os
import re
from collections.abc import Callable
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import (
    AbsentError,
    Control,
    Controls,
    ControlStatus,
    ReadOnceEnvControl,
    Undo,
    ValueControl,
)
from detsdk._python.modules import LazyModule, folder_of, is_loaded, loaded, location
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._system.cpus import allowed_cpus
from detsdk.errors import DetsdkError

jax = LazyModule("jax")
_FLAG = "xla_gpu_deterministic_ops"
_NCCL = "NCCL_ALGO"
_ANY_SETTING_OF_FLAG = re.compile(rf"(?<!\S)--{_FLAG}(?:=(\S*))?(?!\S)")
_PORTABLE_FLAGS = {"xla_cpu_max_isa": "AVX2", "xla_cpu_enable_platform_dependent_math": "false"}


def _bridge() -> Any:
    return loaded("jax._src.xla_bridge")


def _has_started() -> bool:
    return is_loaded("jax") and bool(_bridge().backends_are_initialized())


@functools.cache
def _knows(package: str, name: str) -> bool:
    """Whether a package's XLA has a flag. It kills the process over one that it lacks.

    The names of removed flags stay in its schema, but not as C strings.
    """
    folder = folder_of(package)
    kinds = {".so", ".dylib", ".pyd", ".dll"}
    binaries = [path for path in folder.iterdir() if kinds.intersection(path.suffixes)]
    largest = max(binaries, key=os.path.getsize)
    with largest.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(name.encode() + b"\0") >= 0


def _flag_is_on(flags: str) -> bool:
    values = _ANY_SETTING_OF_FLAG.findall(flags)
    return bool(values) and values[-1].lower() in ("", "true", "1")


class _XlaFlags(ReadOnceEnvControl):
    """Flags that are added after the import, to those that the script has set by then."""

    def __init__(self, name: str, flags: str, accepts: Callable[[str], bool]) -> None:
        deadline = "JAX's first computation"
        super().__init__(
            name, "XLA_FLAGS", flags, accepts=accepts, was_read=_has_started, deadline=deadline
        )
        self._flags = flags

    def _add_to(self, others: str, *, is_conflict: bool) -> Undo:
        self.values = {self.variable: f"{others} {self._flags}".lstrip()}
        undo = super().apply()
        if not is_conflict:
            self.conflict = ""
        return undo


class _DeterministicOps(_XlaFlags):
    def apply(self) -> Undo:
        if not _knows("jaxlib", _FLAG):
            raise DetsdkError(f"this jaxlib does not know --{_FLAG}")
        others, count = _ANY_SETTING_OF_FLAG.subn("", os.environ.get(self.variable, ""))
        if others.strip() and not others.strip().startswith("-"):
            raise DetsdkError(f"XLA_FLAGS names a file; add {self._flags} to it")
        return self._add_to(others.strip(), is_conflict=count > 0)

    def read(self) -> ControlStatus:
        status = super().read()
        if status.is_problem and _has_started() and jax.default_backend() == "cpu":
            return dataclasses.replace(status, detail="it matters only on a GPU", notice=True)
        return status


class _PortableFlags(_XlaFlags):
    def __init__(self) -> None:
        wanted = [f"--{name}={value}" for name, value in _PORTABLE_FLAGS.items()]
        name = "jax.portable-flags"
        super().__init__(name, " ".join(wanted), lambda flags: set(wanted) <= set(flags.split()))

    def apply(self) -> Undo:
        # TensorFlow's XLA reads the same variable.
        for user in filter(location, ("jaxlib", "tensorflow")):
            if not all(_knows(user, name) for name in _PORTABLE_FLAGS):
                raise AbsentError(f"this {user} would end the process at {self._flags}")
        flags = os.environ.get(self.variable, "").split()
        others = [each for each in flags if each[2:].partition("=")[0] not in _PORTABLE_FLAGS]
        return self._add_to(" ".join(others), is_conflict=others != flags)


class JaxControls(Controls):
    """The controls of JAX."""

    def entry_points(self) -> list[tuple[object, str]]:
        return [(_bridge(), "backends")]

    def controls(self, settings: Settings) -> list[Control]:
        precision = {None: None, True: "tensorfloat32", False: "highest"}[settings.tf32]
        return [
            _DeterministicOps("jax.deterministic-ops", f"--{_FLAG}=true", _flag_is_on),
            *([_PortableFlags()] if settings.portable else []),
            ValueControl(
                "jax.tf32",
                wanted=precision,
                get=lambda: jax.config.jax_default_matmul_precision,
                put=lambda value: jax.config.update("jax_default_matmul_precision", value),
            ),
        ]

    def has_read(self, variable: str) -> bool:
        if variable == _NCCL:
            return _has_started() and jax.default_backend() == "gpu" and jax.device_count() > 1
        return _has_started()

    def default_of(self, variable: str) -> str | None:
        if variable == _NCCL:
            return None
        return os.environ.get("NPROC") or str(len(allowed_cpus()))

    def confirm(self, variable: str, status: ControlStatus) -> ControlStatus:
        if variable != _NCCL and not _knows("jaxlib", variable):
            raise AbsentError("this jaxlib has no setting for its thread count")
        return status

    def watch_first_use(self, callback: Callable[[], None]) -> Undo | None:
        def announce(original: Function) -> Any:
            callback()
            return original()

        return None if _has_started() else Patch(_bridge(), "backends", around(announce)).undo
