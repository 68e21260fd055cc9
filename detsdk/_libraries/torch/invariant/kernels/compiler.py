"""Building the C kernels at their first use, so that installing detsdk needs no compiler."""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from detsdk._system import subprocesses
from detsdk._system.files import write_atomically
from detsdk.errors import DetsdkError, UsageError

_SOURCES = Path(__file__).with_name("c")
_FLAGS = "-O2", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-Wno-psabi"
_AVX2 = "-mavx2", "-mfma", "-mf16c"
#: By torch's name for the instructions that it uses, which portable mode pins.
INSTRUCTION_SETS = {"AVX2": (*_AVX2, "-mtune=skylake"), "AVX512": (*_AVX2, "-mavx512f")}
_SECONDS = 300
_DIGEST_SIZE = hashlib.sha256().digest_size


class NoCompilerError(DetsdkError):
    """The kernels cannot be built here. The message says why, as part of a sentence."""


def load(flags: Sequence[str]) -> ctypes.CDLL:
    """The kernels, from the user's cache or else newly built."""
    sources = [path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]"))]
    system = platform.system(), platform.machine(), platform.libc_ver()
    name = hashlib.sha256(repr((sources, _FLAGS, flags, system)).encode()).hexdigest()[:32]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cached = Path(home, "detsdk", "kernels", f"{name}.so")
    with suppress(OSError):  # absent, or on a disk whose files cannot be run
        if _is_whole(cached.read_bytes()):
            return ctypes.CDLL(str(cached))
    try:
        with tempfile.TemporaryDirectory(prefix="detsdk-") as folder:
            code = (built := _build(flags, Path(folder, cached.name))).read_bytes()
            with suppress(UsageError, OSError):  # without a cache, each process builds its own
                write_atomically(cached, code + hashlib.sha256(code).digest(), makes_folders=True)
                return ctypes.CDLL(str(cached))
            return ctypes.CDLL(str(built))
    except OSError as error:
        raise NoCompilerError(f"they cannot be built and loaded: {error}") from error


def _is_whole(data: bytes) -> bool:
    """Loading a library that was cut short would crash the program."""
    return hashlib.sha256(data[:-_DIGEST_SIZE]).digest() == data[-_DIGEST_SIZE:]


def _build(flags: Sequence[str], target: Path) -> Path:
    chosen = shlex.split(os.environ.get("CC", ""))
    compilers = [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]
    compiler = next((each for each in compilers if shutil.which(each[0])), None)
    if compiler is None or os.name != "posix":
        raise NoCompilerError("no C compiler was found")
    command = [*compiler, *_FLAGS, *flags, str(_SOURCES / "kernels.c"), "-lm", "-o", str(target)]
    if failure := subprocesses.run(subprocesses.Job(command, _SECONDS)).failure:
        raise NoCompilerError(f"{compiler[0]} {failure}")
    return target
