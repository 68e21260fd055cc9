"""The supported libraries. Each has one adapter here, the only code that touches it."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass, field
from importlib import import_module

from detsdk._contracts.adapter import Adapter
from detsdk._libraries import plugins
from detsdk._python.modules import is_loaded, location


@dataclass(frozen=True)
class Library:
    name: str
    module: str
    #: The distributions that provide it, as globs. The audit lists only libraries that have some.
    packages: tuple[str, ...] = ()
    #: Distributions that hold its compiled part, each in a module of the same name.
    companions: tuple[str, ...] = ()
    plugin: Adapter | None = field(default=None, compare=False)
    #: Its folder of advisories, if that has another name.
    advisories: str = ""
    #: Users give their own packages this name, so it counts only with a distribution.
    has_common_name: bool = False

    @property
    def adapter(self) -> Adapter:
        if self.plugin is not None:
            return self.plugin
        adapter: Adapter = import_module(f"{__name__}.{self.name}").ADAPTER
        return adapter

    @property
    def is_loaded(self) -> bool:
        return is_loaded(self.module)

    @property
    def is_installed(self) -> bool:
        return self.is_loaded or _is_on_path(self.module.partition(".")[0], tuple(sys.path))


@functools.lru_cache(maxsize=256)
def _is_on_path(package: str, path: tuple[str, ...]) -> bool:
    """One that is installed later is still locked as it is imported."""
    return location(package) is not None


_TENSORFLOW_BUILDS = ("cpu", "gpu", "intel", "macos", "rocm", "aarch64", "cpu-aws")

# Keras comes before torch, because a Keras layer can also be a torch module.
_BUILT_IN = (
    Library("python", "random"),
    Library("numpy", "numpy", ("numpy",)),
    Library("keras", "keras", ("keras", "keras-nightly")),
    Library("tf_keras", "tf_keras", ("tf-keras", "tf-keras-nightly")),
    Library("torch", "torch", ("torch",)),
    Library(
        "tensorflow",
        "tensorflow",
        ("tensorflow", *(f"tensorflow-{build}" for build in _TENSORFLOW_BUILDS), "tf-nightly*"),
    ),
    Library("mxnet", "mxnet", ("mxnet", "mxnet-mkl", "mxnet-native", "mxnet-cu*")),
    Library("jax", "jax", ("jax",), ("jaxlib",)),
    Library(
        "onnxruntime",
        "onnxruntime",
        ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino"),
    ),
    Library("opencv", "cv2", ("opencv-python", "opencv-python-*", "opencv-contrib-python*")),
    Library("caffe", "caffe", ("caffe",)),
    Library("caffe2", "caffe2.python.workspace"),
    Library("lightning", "lightning", ("lightning",), plugin=Adapter(), has_common_name=True),
    Library(
        "pytorch_lightning",
        "pytorch_lightning",
        ("pytorch-lightning",),
        plugin=Adapter(),
        advisories="lightning",
    ),
    Library("numba", "numba"),
    Library("polars", "polars"),
    Library("joblib", "joblib"),
    Library("loky", "loky"),
    Library("multiprocess", "multiprocess"),
    Library("optuna", "optuna"),
    Library("anyio", "anyio.to_thread"),
    Library("scipy", "scipy.sparse"),
    Library("pandas", "pandas"),
    Library("transformers", "transformers.cache_utils"),
    Library("native", "numpy"),
)


def _plugins() -> list[Library]:
    """A library that detsdk supports itself keeps that support, and so its numbers."""
    taken = {word for library in _BUILT_IN for word in (library.name, library.module)}
    targets = {(module.replace(".", "-"), module): to for module, to in plugins.discover().items()}
    return [
        Library(name, module, plugin=plugins.Plugin(name, target))
        for (name, module), target in targets.items()
        if module not in taken and all(map(str.isidentifier, module.split(".")))
    ]


LIBRARIES = (*_BUILT_IN, *_plugins())
BY_NAME = {library.name: library for library in LIBRARIES}


def loaded_libraries() -> list[Library]:
    return [library for library in LIBRARIES if library.is_loaded]
