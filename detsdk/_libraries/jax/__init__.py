"""JAX. It has no global generator: its keys are always explicit."""

from __future__ import annotations

import copy
import functools
import mmap
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from detsdk._config.settings import THREADS, Settings
from detsdk._contracts.adapter import Adapter, BuildFacts, Saved, Unpacked
from detsdk._contracts.controls import AbsentError, Control, ControlStatus, Undo, ValueControl
from detsdk._contracts.env_controls import ReadOnceEnvControl
from detsdk._python.modules import folder_of, is_loaded, loaded, location
from detsdk._python.patches import Patch
from detsdk._system.cpus import allowed_cpus
from detsdk.errors import DetsdkError

if TYPE_CHECKING:
    from pathlib import Path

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

    early = False

    def __init__(self) -> None:
        super().__init__(
            "jax.deterministic-ops",
            f"`--{_FLAG}=true`, added to `XLA_FLAGS`",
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
        reading = super().read()
        if reading.is_problem and _has_started() and loaded("jax").default_backend() == "cpu":
            return ControlStatus(
                reading.state, reading.value, "it matters only on a GPU", notice=True
            )
        return reading


class PortableFlags(ReadOnceEnvControl):
    early = False

    def __init__(self) -> None:
        wanted = " ".join(f"--{name}={value}" for name, value in _PORTABLE_FLAGS.items())
        super().__init__(
            "jax.portable-flags",
            f"`{wanted}`, added to `XLA_FLAGS`",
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


class Threads(ReadOnceEnvControl):
    def __init__(self, settings: Settings) -> None:
        threads = settings.threads
        super().__init__(
            "jax.threads",
            "`PJRT_NPROC`, the size of XLA's pool on the CPU",
            "PJRT_NPROC",
            str(threads),
            was_read=_has_started,
            deadline=f"{_DEADLINE} to get {threads} threads",
            fallback=lambda: os.environ.get("NPROC") or str(len(allowed_cpus())),
            group=THREADS,
            insist=settings.threads_given,
        )

    def read(self) -> ControlStatus:
        if is_loaded("jax") and not _knows("jaxlib", self.variable):
            raise AbsentError("this jaxlib has no setting for its thread count")
        return super().read()


class Jax(Adapter):
    not_portable = "XLA is held to AVX2, but still tunes its code and its libraries to the CPU"
    variables = ("JAX_DEFAULT_MATMUL_PRECISION", "JAX_ENABLE_X64", "JAX_PLATFORMS")

    def entrances(self) -> list[tuple[object, str]]:
        return [(_bridge(), "backends")]

    def controls(self, settings: Settings) -> list[Control]:
        precision = {None: None, True: "tensorfloat32", False: "highest"}[settings.tf32]
        return [
            DeterministicOps(),
            *([PortableFlags()] if settings.portable else []),
            Threads(settings),
            ValueControl(
                "jax.tf32",
                "`jax_default_matmul_precision`",
                wanted=precision,
                get=lambda: loaded("jax").config.jax_default_matmul_precision,
                put=lambda value: loaded("jax").config.update(
                    "jax_default_matmul_precision", value
                ),
            ),
        ]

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

    def read_build(self, folder: Path) -> BuildFacts:
        text = (folder.parent / "jaxlib/version.py").read_text()
        [version] = re.findall(r"^_version = \"(.+)\"", text, re.MULTILINE)
        return _describe(version, folder)

    def inspect_build(self) -> BuildFacts:
        return _describe(loaded("jaxlib.version").__version__, folder_of("jax"))

    def unpack(self, value: Any) -> Unpacked | None:
        jax = loaded("jax")
        has_sparse = is_loaded("jax.experimental.sparse")
        if has_sparse and isinstance(value, jax.experimental.sparse.JAXSparse):
            return {"shape": value.shape, "buffers": jax.tree_util.tree_leaves(value)}
        if not isinstance(value, jax.Array):
            return None
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return {"key_data": jax.random.key_data(value)}
        return {"": loaded("numpy").asarray(value)}

    def can_save(self, value: object) -> bool:
        return isinstance(value, loaded("jax").Array) or _is_ref(value)

    def save_value(self, value: Any) -> Saved:
        if not _is_ref(value):
            return Saved()
        write = functools.partial(value.__setitem__, ...)
        return Saved.through_numpy(lambda: loaded("numpy").asarray(value[...]), write)

    def stand_in(self, value: object) -> object | None:
        # A jitted function deletes an argument that is donated to it.
        return copy.deepcopy(value) if self.can_save(value) and not _is_ref(value) else None


def _is_ref(value: object) -> bool:
    return isinstance(value, getattr(loaded("jax"), "Ref", ()))


def _describe(jaxlib_version: str, folder: Path) -> BuildFacts:
    return {"jaxlib": jaxlib_version, "cuda": any(folder.parent.glob("jax_plugins/xla_cuda*"))}


ADAPTER = Jax()
