"""conda's names for packages, and its record of what it installed."""

from __future__ import annotations

from pathlib import Path

from detsdk._environment.packages import normalised

_ALIASES = {
    "torch": ("pytorch", "pytorch-cpu", "pytorch-gpu"),
    "opencv-python": ("opencv", "py-opencv", "libopencv"),
    "numpy": ("numpy-base",),
    "tensorflow": ("tensorflow-base", "tensorflow-mkl", "tensorflow-eigen"),
    "mxnet": ("py-mxnet", "libmxnet", "mxnet-gpu"),
    "caffe": ("caffe-gpu",),
}


def distribution_name(conda_name: str) -> str:
    """Return the name that pip would give one of conda's packages."""
    name = normalised(conda_name)
    return next((usual for usual, aliases in _ALIASES.items() if name in aliases), name)


def installed_version(package: str, prefix: str, folder: Path) -> str | None:
    """Return the version that conda installed, if it did and `folder` is in that environment."""
    if not folder.is_relative_to(prefix):
        return None
    for record in sorted(Path(prefix).glob("conda-meta/*-*-*.json")):
        name, version, _ = record.stem.rsplit("-", 2)
        if distribution_name(name) == package:
            return version
    return None
