"""How this environment differs from a saved report's, likeliest cause of other bits first."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detsdk._environment import packages
from detsdk._environment.versions import release_of
from detsdk._render.report import JSON_FORMAT
from detsdk._system.toml import read_text
from detsdk.errors import UsageError, describe

_NUMERICAL = """
    numpy torch tensorflow* tf-nightly* keras* tf-keras* jax* mxnet* onnxruntime* opencv-* caffe
    scipy scikit-learn numba llvmlite *triton* nvidia-* mkl* intel-openmp ml-dtypes xformers
    flash-attn bitsandbytes deepspeed cupy* xgboost lightgbm
""".split()  # noqa: SIM905
_FEEDING = """
    transformers tokenizers sentencepiece datasets accelerate diffusers timm peft trl
    *lightning* torchvision torchaudio pillow* scikit-image albumentations librosa av pandas
    polars pyarrow joblib onnx
""".split()  # noqa: SIM905

COMPUTING = (*_NUMERICAL, *_FEEDING)

# Likeliest first.
_KINDS = {
    "numerical": ("high", "its kernels, or its random streams, change between releases"),
    "advisory": ("high", "only one side has this known error"),
    "architecture": ("high", "another instruction set has other kernels"),
    "gpu": ("high", "kernels are chosen by the GPU's model"),
    "features": ("high", "libraries choose their kernels by these"),
    "build": ("high", "another build runs other kernels"),
    "blas": ("high", "the BLAS, its kernel and its thread count fix the order of each sum"),
    "variable": ("high", "this variable sets a seed, a thread count or a kernel"),
    "system": ("high", "each system has its own builds and its own maths library"),
    "cores": ("medium", "the default thread count follows it, and sums are split among threads"),
    "cpu": ("medium", "MKL and oneDNN tune for the vendor and the cache sizes"),
    "feeding": ("medium", "it prepares data or drives training, and defaults change"),
    "presence": ("medium", "it matters only if the program uses it"),
    "python": ("medium", "sum(), hashes and the random module change between minor versions"),
    "driver": ("low", "a driver rarely changes results, unless it compiles the kernels"),
    "package": ("low", "it is not known to compute"),
    "patch": ("low", "such an update rarely changes results"),
}

#: The kind and the value, by what it is the value of.
Facts = dict[str, tuple[str, str]]


@dataclass(frozen=True)
class EnvironmentChange:
    what: str
    #: None where that side lacks it.
    saved: str | None
    now: str | None
    likelihood: str
    reason: str


def read(path: Path) -> Mapping[str, Any]:
    text = read_text(path)
    try:
        report = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON ({error}). Save one with --format json.") from None
    if not isinstance(report, dict) or not {"format", "findings", "environment"} <= report.keys():
        raise UsageError(f"{path} is not a report of `detsdk audit --format json`.")
    if report["format"] != JSON_FORMAT:
        raise UsageError(
            f"{path} has format {report['format']!r}, and this detsdk reads {JSON_FORMAT}. "
            "A later release may read it."
        )
    try:
        _facts(report)
    except (LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is a damaged report ({describe(error)}).") from None
    return report


def differences(saved: Mapping[str, Any], now: Mapping[str, Any]) -> tuple[EnvironmentChange, ...]:
    before, after = _facts(saved), _facts(now)
    lists_all = "packages" in saved["environment"]
    ranked = []
    for what in {**before, **after}:
        (kind, old), (other, new) = before.get(what, ("", None)), after.get(what, ("", None))
        kind = kind or other
        if old == new:
            continue
        if old is None or new is None:
            # A report says more of a build, or of a BLAS, if it imported the library.
            if kind in ("build", "blas", "driver") or (
                kind in ("package", "feeding") and not lists_all
            ):
                continue
            kind = "presence" if kind in ("numerical", "feeding") else kind
        elif kind == "python" and (release_of(old) or ())[:2] == (release_of(new) or ())[:2]:
            kind = "patch"
        if kind == "features":
            old, new = (_only_in(a or "", b or "") for a, b in ((old, new), (new, old)))
        ranked.append(
            (list(_KINDS).index(kind), what, EnvironmentChange(what, old, new, *_KINDS[kind]))
        )
    return tuple(difference for *_, difference in sorted(ranked))


def _only_in(words: str, others: str) -> str | None:
    return " ".join(word for word in words.split() if word not in others.split()) or None


def _facts(report: Mapping[str, Any]) -> Facts:
    return {what: (kind, str(value)) for kind, what, value in _rows(report) if value is not None}


def _rows(report: Mapping[str, Any]) -> Iterator[tuple[str, str, object]]:
    for finding in [*report["findings"], *report.get("ignored", ())]:
        # Milder ones only repeat that a version differs, and a probe may not have run on both.
        if finding["severity"] == "error" and finding.get("match") not in ("probe", "may-install"):
            yield "advisory", f"advisory {finding['id']}", "matches"
    environment = report["environment"]
    versions = {each["package"]: each["version"] for each in environment["libraries"]}
    for name, version in {**versions, **environment.get("packages", {})}.items():
        kind = "feeding" if packages.matches(name, _FEEDING) else "package"
        yield (
            "numerical" if packages.matches(name, _NUMERICAL) else kind,
            name,
            version or "unknown",
        )
    for library in environment["libraries"]:
        for key, value in library["build"].items():
            if key not in ("unknown", *versions):
                yield "build", f"{library['package']} build, {key}", value
    for pool in environment["blas"]:
        for key in "name", "version", "kernel", "threads":
            role = "OpenMP" if pool["name"] == "openmp" else "BLAS"
            yield "blas", f"{role} of {pool['loaded_by']}, {key}", pool[key]
    for name, value in environment["variables"].items():
        yield "variable", name, value
    yield from _machine_rows(environment)


def _machine_rows(environment: Mapping[str, Any]) -> Iterator[tuple[str, str, object]]:
    python, system, cpu, gpus = (environment[key] for key in ("python", "system", "cpu", "gpus"))
    yield "python", "Python", python["version"]
    yield "python", "Python's implementation", python["implementation"]
    yield "system", "system", system["name"]
    yield "patch", "system release", system["release"]
    yield "architecture", "architecture", system["machine"]
    yield "cpu", "CPU", cpu["model"]
    yield "cores", "usable cores", cpu["usable_cores"]
    yield "features", "CPU features", " ".join(sorted(cpu["features"]))
    yield "gpu", "GPUs", ", ".join(gpu["name"] for gpu in gpus) or None
    yield "driver", "GPU driver", gpus[0]["driver"] if gpus else None
