"""How two environments differ, the likeliest cause of other bits first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from detsdk._environment import packages
from detsdk._environment.model import Environment
from detsdk._environment.versions import release_of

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

#: The packages that are known to affect results, as globs.
COMPUTING = (*_NUMERICAL, *_FEEDING)

# Likeliest first.
_KINDS = {
    "lock": ("high", "it is part of the result"),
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

# A fact's kind, its name and its value, which is None if it was not recorded.
_Fact = tuple[str, str, object]


@dataclass(frozen=True)
class EnvironmentChange:
    """One fact in which two environments differ, and how likely that is to change results."""

    what: str
    #: None where that side lacks it.
    saved: str | None
    now: str | None
    likelihood: str
    reason: str

    def __str__(self) -> str:
        saved, now = ("none" if each is None else each or '""' for each in (self.saved, self.now))
        return f"{saved} -> {now}: {self.reason}"


def changes_between(saved: Environment, now: Environment) -> tuple[EnvironmentChange, ...]:
    """Return what differs between two environments, among the facts that both have recorded."""
    return tuple(change for _, change in changes_by_kind(saved, now))


def changes_by_kind(saved: Environment, now: Environment) -> list[tuple[str, EnvironmentChange]]:
    """Return the same changes, each after its kind, such as "numerical" or "cpu"."""
    before, after = (
        {what: (kind, _text(value)) for kind, what, value in _facts(each) if value is not None}
        for each in (saved, now)
    )
    ranked = []
    for what, (kind, _) in {**before, **after}.items():
        old, new = (facts[what][1] if what in facts else None for facts in (before, after))
        if old is None or new is None:
            if not _would_record(saved if old is None else now, kind):
                continue
            kind = "presence" if kind in ("numerical", "feeding") else kind
        elif old == new:
            continue
        elif kind == "python" and _is_patch(old, new):
            kind = "patch"
        elif kind == "features":
            old, new = _only_in(old, new), _only_in(new, old)
        change = EnvironmentChange(what, old or None, new or None, *_KINDS[kind])
        ranked.append((list(_KINDS).index(kind), what, kind, change))
    return [(kind, change) for *_, kind, change in sorted(ranked)]


def _text(value: object) -> str:
    is_whole = isinstance(value, float) and value.is_integer()  # a JSON tool may write 2.0 for 2
    return f"{value:.0f}" if is_whole else str(value)


def _would_record(environment: Environment, kind: str) -> bool:
    """Return whether a fact's absence means something. Of a build, it means "not imported"."""
    if kind in ("package", "feeding"):
        return environment.lists_all_packages
    if kind == "variable":
        return environment.variables is not None
    return kind in ("numerical", "advisory")


def _is_patch(old: str, new: str) -> bool:
    first, second = release_of(old), release_of(new)
    return first is not None and second is not None and first[:2] == second[:2]


def _only_in(words: str, others: str) -> str:
    return " ".join(word for word in words.split() if word not in others.split())


def _facts(environment: Environment) -> Iterator[_Fact]:
    yield "lock", "the lock's state", "not locked" if environment.lock is None else "locked"
    yield from (("lock", f"the lock's {k}", _text(v)) for k, v in (environment.lock or {}).items())
    yield from (("advisory", f"advisory {name}", "matches") for name in environment.known_errors)
    yield from (("variable", *each) for each in (environment.variables or {}).items())
    yield from _software_facts(environment)
    yield from _machine_facts(environment)


def _software_facts(environment: Environment) -> Iterator[_Fact]:
    versions = {each.package: each.version for each in environment.libraries}
    for name, version in {**versions, **environment.packages}.items():
        kind = "feeding" if packages.matches(name, _FEEDING) else "package"
        kind = "numerical" if packages.matches(name, _NUMERICAL) else kind
        yield kind, name, version or "unknown"
    for library in environment.libraries:
        for key, value in library.build.items():
            if key not in ("unknown", *versions):
                yield "build", f"{library.package} build, {key}", value
    for pool in environment.blas:
        role = "OpenMP" if pool.name == "openmp" else "BLAS"
        for key in "name", "version", "kernel", "threads":
            yield "blas", f"{role} of {pool.loaded_by}, {key}", getattr(pool, key)


def _machine_facts(environment: Environment) -> Iterator[_Fact]:
    python, system, cpu = environment.python, environment.system, environment.cpu
    yield "python", "Python", python.version
    yield "python", "Python's implementation", python.implementation
    yield "system", "system", system.name
    yield "patch", "system release", system.release
    yield "architecture", "architecture", system.machine
    yield "cpu", "CPU", cpu.model
    yield "cores", "usable cores", cpu.usable_cores
    if cpu.features is not None:
        yield "features", "CPU features", " ".join(sorted(cpu.features))
    gpus = environment.gpus
    if gpus is not None or environment.gpu_note:  # a GPU whose driver fails is of no use
        yield "gpu", "GPUs", ", ".join(gpu.name for gpu in gpus or ())
    if gpus:
        yield "driver", "GPU driver", gpus[0].driver
