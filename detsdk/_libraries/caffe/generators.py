"""Caffe's random generators."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from detsdk._contracts.controls import Undo
from detsdk._contracts.generators import Generators
from detsdk._contracts.seed_only import SeenByDraws
from detsdk._python.modules import loaded

_NOISE = """layer { name: "x" type: "DummyData" top: "x"
    dummy_data_param { shape { dim: 2 } data_filler { type: "uniform" } } }"""


class _Generators(SeenByDraws):
    per_thread = True

    def draw(self) -> list[int]:
        caffe = loaded("caffe")
        # Caffe logs every net that it builds, unless GLOG_minloglevel was set before the import.
        with as_file(_NOISE.encode()) as path, _without_stderr():
            uniform = caffe.Net(path, caffe.TEST).forward()["x"].tolist()
        return [int(each * 2**24) for each in uniform]


GLOBAL = _Generators("caffe", "caffe", "set_random_seed")


@contextmanager
def as_file(contents: bytes) -> Iterator[str]:
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "net"), "wb") as file:
            file.write(contents)
        yield path


@contextmanager
def _without_stderr() -> Iterator[None]:
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


class CaffeGenerators(Generators):
    """The generators of Caffe."""

    global_generator = GLOBAL

    def replay_random(self) -> Undo:
        return GLOBAL.replay()
