"""The supported libraries. Each has one adapter here, the only code that touches it."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module

from detsdk._core.adapter import Adapter
from detsdk._core.modules import is_loaded, location


@dataclass(frozen=True)
class Library:
    name: str
    module: str
    #: The distributions that provide it, as globs. The audit lists only libraries that have some.
    packages: tuple[str, ...] = ()
    #: Distributions that hold its compiled part, each in a module of the same name.
    companions: tuple[str, ...] = ()

    @property
    def adapter(self) -> Adapter:
        adapter: Adapter = import_module(f"{__name__}.{self.name}").ADAPTER
        return adapter

    @property
    def is_loaded(self) -> bool:
        return is_loaded(self.module)

    @property
    def is_installed(self) -> bool:
        return self.is_loaded or location(self.module) is not None


_TENSORFLOW_BUILDS = ("cpu", "gpu", "intel", "macos", "rocm", "aarch64", "cpu-aws")

# Keras comes before torch, because a Keras layer can also be a torch module.
LIBRARIES = (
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
    Library("scipy", "scipy.sparse"),
    Library("transformers", "transformers.cache_utils"),
    Library("native", "numpy"),
)
BY_NAME = {library.name: library for library in LIBRARIES}


def loaded_libraries() -> list[Library]:
    return [library for library in LIBRARIES if library.is_loaded]
