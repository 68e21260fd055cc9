"""Telling caches from results. A file is a result unless its place and its name both say no."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping
from typing import NamedTuple

_BYTECODE = re.compile(r"(?P<module>[^/]+?)\.(\w+-\d+[^/]*\.pyc(\.\d+)?|[^/]+\.py\d+[^/]*\.nb[ic])")
_REPOSITORY = r"(models|datasets|spaces|kernels)--[^/]+"
#: Where `cache_dir=` puts it, the hub's cache is known by its layout alone.
_HUB = re.compile(
    rf"(?P<root>.*?)/((?P<bookkeeping>\.locks/{_REPOSITORY}/[^/]+\.lock"
    rf"|{_REPOSITORY}/blobs/[^/]+\.incomplete|CACHEDIR\.TAG|(?<=/hub/)version\.txt)"
    rf"|{_REPOSITORY}/(blobs/[0-9a-f]{{40,64}}|refs/.+|trees/[0-9a-f]{{40}}\.json"
    r"|\.no_exist/[0-9a-f]{40}/.+|(?P<pointer>snapshots/[0-9a-f]{40}/.+))"
    r"|blobs/([0-9a-f]{2}/[0-9a-f]{64}(\.refs|\.lock)?|\.huggingface-shared-blobs))"
)
_HUB_FOLDER = re.compile(rf".*/(\.locks/)?{_REPOSITORY}(/.+)?")
#: Libraries remove these at exit, so they are seen only in a run that is cut short.
_PASSING = re.compile(
    r"/dev/shm/(sem\.|psm_|torch_|nccl-|cuda\.shm\.|__KMP_REGISTERED_LIB_|joblib_memmapping_).*"
    r"|.*/__autograph_generated_file\w+\.py"
)
_COMPILED = r"\.(so|o|cpp|h|gch|pch|py|cu|cubin|ptx|hsaco|amdgcn|llir|ttir|ttgir|source)"
_TRITON = rf"[\w-]{{43,}}/[^/]+({_COMPILED}|(?<!\.autotune)\.json)"
#: What an autotuner chose depends on timings, and Inductor's graph caches include its choices.
_TUNED = (
    r"(aotautograd|fxgraph|cache|dynamo)/.+|(.+/)?locks/.+"
    r"|.+\.(best_config|autotune\.json|kernel_perf)"
)
_DEEPSPEED = r"\w+Matmul_\dd_kernel\.pickle(\.lock|\.tmp)?"


class CacheFile(NamedTuple):
    """A file that belongs to a cache, and what may be done with it."""

    #: The folder that the library owns.
    root: str
    #: Whether later runs may have it.
    is_shareable: bool
    #: The file that it was compiled from, which must be the same in later runs.
    source: str | None = None


class _Place(NamedTuple):
    root: str
    #: Patterns for paths below the root: what may be shared, and what is only no result.
    shareable: str
    private: str = "(?!)"


class CacheRules:
    """Where libraries keep their caches, given a run's environment variables."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        def place(variable: str, *default: str) -> str:
            chosen = environment.get(variable) or os.path.join(*default)
            return os.path.realpath(re.sub(r"^~(?=/|$)", lambda _: home, chosen))

        home = environment.get("HOME") or os.path.expanduser("~")
        cache = place("XDG_CACHE_HOME", home, ".cache")
        temporary = place("TMPDIR", tempfile.gettempdir())
        hub, torch = place("HF_HOME", cache, "huggingface"), place("TORCH_HOME", cache, "torch")
        self._bytecode = place("PYTHONPYCACHEPREFIX", os.devnull)
        self._inductor = re.compile(
            rf"({re.escape(temporary)}/torchinductor_[^/]+"
            rf"|{re.escape(place('TORCHINDUCTOR_CACHE_DIR', os.devnull))})(?=/|$)"
        )
        # On a GPU, what XLA compiles includes its autotuner's choices.
        has_gpu = any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")))
        xla = r"[^/]+-[0-9a-f]{64}(-cache|-atime)?"
        triton = place("TRITON_CACHE_DIR", place("TRITON_HOME", home), ".triton/cache")
        self._places = [
            _Place(triton, _TRITON, f"{_TUNED}|{_DEEPSPEED}"),
            _Place(os.path.realpath(os.path.join(home, ".triton/autotune")), "(?!)", _DEEPSPEED),
            _Place(place("CUPY_CACHE_DIR", home, ".cupy/kernel_cache"), r"\w+\.(cubin|hsaco)"),
            _Place(place("VLLM_CACHE_ROOT", cache, "vllm"), "(?!)", r"(torch_\w+|modelinfos)/.+"),
            _Place(place("CUDA_CACHE_PATH", home, ".nv/ComputeCache"), r"index|\w/\w/[0-9a-f]+"),
            _Place(place("PYTORCH_KERNEL_CACHE_PATH", cache, "torch/kernels"), r"\w+_arch[^/]+"),
            _Place(
                place("TORCH_EXTENSIONS_DIR", cache, "torch_extensions"),
                rf".+({_COMPILED}|\.ninja\w*)",
            ),
            _Place(
                place("JAX_COMPILATION_CACHE_DIR", os.devnull),
                "(?!)" if has_gpu else xla,
                rf"{xla}|\.lockfile|xla_gpu_.+",
            ),
            _Place(os.path.join(cache, "detsdk", "kernels"), r"[0-9a-f]{32}\.so", r"\.detsdk-.+"),
            _Place(place("MPLCONFIGDIR", cache, "matplotlib"), r"fontlist-v[^/]+\.json"),
            _Place(os.path.join(cache, "fontconfig"), r"[^/]+\.cache-\d+|CACHEDIR\.TAG"),
            _Place(place("HF_XET_CACHE", hub, "xet"), "(?!)", r"(logs|https?___[^/]+)/.+"),
        ]  # fmt: skip
        #: Libraries' own folders. Only here is a download kept for later runs.
        self.homes = [hub, torch, place("KERAS_HOME", home, ".keras"), cache]
        self.homes += (each.root for each in self._places)
        self.homes += (place(name, hub) for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"))

    def root_of(self, path: str) -> str | None:
        """Return the compiler's folder that holds a path, if any."""
        if inductor := self._inductor.match(path):
            return inductor[0]
        return next(
            (each.root for each in self._places if (path + "/").startswith(each.root + "/")), None
        )

    def is_cache_folder(self, path: str) -> bool:
        is_named = os.path.basename(path) == "__pycache__" or _HUB_FOLDER.fullmatch(path)
        return bool(is_named or self.root_of(path))

    def classify(self, path: str, *, is_link: bool) -> CacheFile | None:
        """Return what kind of cache file a path is, or None for a result."""
        folder, name = os.path.split(path)
        if compiled := _BYTECODE.fullmatch(name):
            is_beside = os.path.basename(folder) == "__pycache__"
            above = os.path.dirname(folder) if is_beside else folder.removeprefix(self._bytecode)
            # Numba freezes global arrays into what it compiles, so a user's may be a result.
            is_shareable = name.endswith(".pyc") or "-packages/" in path
            return CacheFile(folder, is_shareable, os.path.join(above, compiled["module"] + ".py"))
        path = path.replace(os.sep, "/")
        if (hub := _HUB.fullmatch(path)) and (is_link or not hub["pointer"]):
            return CacheFile(hub["root"], not hub["bookkeeping"])
        if _PASSING.fullmatch(path):
            return CacheFile(folder, False)
        places = self._places
        if inductor := self._inductor.match(path):
            places = [_Place(inductor[0], rf"triton/\d+/{_TRITON}|.+{_COMPILED}", _TUNED)]
        for root, shareable, private in places:
            if (inner := path.removeprefix(root + "/")) == path:
                continue
            if re.fullmatch(shareable, inner):
                return CacheFile(root, True)
            if re.fullmatch(private, inner):
                return CacheFile(root, False)
        return None
