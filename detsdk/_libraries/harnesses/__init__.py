"""The part of each adapter that only verify() needs, kept apart so that lock() never loads it."""

from __future__ import annotations

from importlib import import_module

from detsdk._contracts.harness import Harness
from detsdk._libraries import loaded_libraries

# Keras comes first: its models are also torch's or TensorFlow's, and it knows them better.
_NAMES = "keras torch tensorflow jax mxnet onnxruntime opencv caffe caffe2 numpy".split()  # noqa: SIM905


def harness_for(library: str) -> Harness:
    harness: Harness = import_module(f"{__name__}.{library}").HARNESS
    return harness


def loaded_harnesses() -> dict[str, Harness]:
    present = {library.name for library in loaded_libraries()}
    return {name: harness_for(name) for name in _NAMES if name in present}
