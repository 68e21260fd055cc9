"""What lock() sets in JAX."""

from __future__ import annotations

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
from detsdk._python.modules import folder_of, is_loaded, loaded, location
from detsdk._python.patches import Patch
from detsdk._system.cpus import allowed_cpus
from detsdk.errors import DetsdkError

_FLAG = "xla_gpu_deterministic_ops"


_ANY_SETTING_OF_FLAG = re.compile(rf"(?<!\S)--{_FLAG}(?:=(\S*))?(?!\S)")


_PORTABLE_FLAGS = {"xla_cpu_max_isa": "AVX2", "xla_cpu_enable_platform_dependent_math": "false"}


_DEADLINE = "JAX's first computation"


def _bridge() -> Any:
    return loaded("jax._src.xla_bridge")


def _has_started() -> bool:
    return is_loaded("jax") and bool(_bridge().backends_are_initialized())


@functools.cache
def _knows(package: str, name: str) -> bool:
    """XLA kills the process over a flag that it does not know, so look for the name first."""
    folder = folder_of(package)
    kinds = {".so", ".dylib", ".pyd", ".dll"}
    binaries = [path for path in folder.iterdir() if kinds.intersection(path.suffixes)]
    largest = max(binaries, key=os.path.getsize)
    with largest.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(name.encode()) >= 0


def _flag_is_on(flags: str) -> bool:
    values = _ANY_SETTING_OF_FLAG.findall(flags)
    return bool(values) and values[-1].lower() in ("", "true", "1")


class DeterministicOps(ReadOnceEnvControl):
    """Added after the import, to whatever flags the script has set by then."""

    def __init__(self) -> None:
        super().__init__(
            "jax.deterministic-ops",
            "XLA_FLAGS",
            f"--{_FLAG}=true",
            accepts=_flag_is_on,
            was_read=_has_started,
            deadline=_DEADLINE,
        )

    def apply(self) -> Undo:
        if not _knows("jaxlib", _FLAG):
            raise DetsdkError(f"this jaxlib does not know --{_FLAG}")
        flags = os.environ.get(self.variable, "")
        others = _ANY_SETTING_OF_FLAG.sub("", flags).strip()
        if others and not others.startswith("-"):
            raise DetsdkError(f"XLA_FLAGS names a file; add --{_FLAG}=true to it")
        self.values = {self.variable: f"{others} --{_FLAG}=true".lstrip()}
        undo = super().apply()
        if not _ANY_SETTING_OF_FLAG.search(flags):
            self.conflict = ""
        return undo

    def read(self) -> ControlStatus:
        status = super().read()
        if status.is_problem and _has_started() and loaded("jax").default_backend() == "cpu":
            return ControlStatus(
                status.state, status.value, "it matters only on a GPU", notice=True
            )
        return status


class PortableFlags(ReadOnceEnvControl):
    def __init__(self) -> None:
        wanted = " ".join(f"--{name}={value}" for name, value in _PORTABLE_FLAGS.items())
        super().__init__(
            "jax.portable-flags",
            "XLA_FLAGS",
            wanted,
            accepts=lambda flags: set(wanted.split()) <= set(flags.split()),
            was_read=_has_started,
            deadline=_DEADLINE,
        )
        self._wanted = wanted

    def apply(self) -> Undo:
        # TensorFlow's XLA reads the same variable.
        for user in filter(location, ("jaxlib", "tensorflow")):
            if not all(_knows(user, name) for name in _PORTABLE_FLAGS):
                raise AbsentError(f"this {user} would end the process at {self._wanted}")
        flags = os.environ.get(self.variable, "").split()
        others = [each for each in flags if each[2:].partition("=")[0] not in _PORTABLE_FLAGS]
        self.values = {self.variable: " ".join([*others, self._wanted])}
        undo = super().apply()
        if others == flags:
            self.conflict = ""
        return undo


class JaxControls(Controls):
    """The controls of JAX."""

    def entry_points(self) -> list[tuple[object, str]]:
        return [(_bridge(), "backends")]

    def controls(self, settings: Settings) -> list[Control]:
        precision = {None: None, True: "tensorfloat32", False: "highest"}[settings.tf32]
        return [
            DeterministicOps(),
            *([PortableFlags()] if settings.portable else []),
            ValueControl(
                "jax.tf32",
                wanted=precision,
                get=lambda: loaded("jax").config.jax_default_matmul_precision,
                put=lambda value: loaded("jax").config.update(
                    "jax_default_matmul_precision", value
                ),
            ),
        ]

    def has_read(self, variable: str) -> bool:
        return _has_started()

    def default_of(self, variable: str) -> str:
        return os.environ.get("NPROC") or str(len(allowed_cpus()))

    def confirm(self, variable: str, status: ControlStatus) -> ControlStatus:
        if not _knows("jaxlib", variable):
            raise AbsentError("this jaxlib has no setting for its thread count")
        return status

    def watch_first_use(self, callback: Callable[[], None]) -> Undo | None:
        if _has_started():
            return None

        def announce(original: Callable[[], Any]) -> Callable[[], Any]:
            @functools.wraps(original)
            def backends() -> Any:
                callback()
                return original()

            return backends

        return Patch(_bridge(), "backends", announce).undo
