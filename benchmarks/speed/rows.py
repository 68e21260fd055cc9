"""What is compared with what."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import NamedTuple

import psutil
from timing import Call, Process, Repeated, Side


class Row(NamedTuple):
    name: str
    work: Side
    #: The target is for the first.
    baselines: dict[str, Side]
    target: float | None
    rounds: int = 7
    starts: int = 3
    #: What the work may add to a receipt.
    most_bytes: int | None = None


class Growth(NamedTuple):
    name: str
    small: Side
    large: Side
    #: The factors by which they may grow.
    time: int = 10
    memory: int = 10


_ROOT = Path(__file__).parents[2]
LOCK = "import detsdk\ndetsdk.lock(0)\n"
TRAINED = {"transformer": "torch transformer", "resnet": "torch ResNet", "keras": "Keras model"}


def locked(name: str, function: str, **options: object) -> Row:
    work, plain = (Call(function, mode=mode, **options) for mode in ("lock", "plain"))
    return Row(name, work, {"unlocked": plain}, 1.5, 5, 1)


def invariant(name: str, target: float, function: str, **options: object) -> Row:
    work, plain = (Call(function, mode=mode, **options) for mode in ("invariant", "plain"))
    return Row(f"`batch_invariant`, {name}", work, {"the plain model": plain}, target, 7, 1)


def verified(name: str, script: str, *, blocks_namespaces: bool = False) -> Row:
    path = str(Path(__file__).with_name("programs") / script)
    blocker = [
        str(_ROOT / "tests/support/without_namespaces.py"),
        sys.executable,
    ] * blocks_namespaces
    work = Process(*blocker, "-m", "detsdk", "verify", path)
    plain = Repeated(Process(path), 3)
    where = ", without namespaces" * blocks_namespaces
    return Row(f"`detsdk verify` on {name}{where}", work, {"three plain runs": plain}, 1.15, 3, 1)


ROWS = [
    Row(
        "`lock()` as the first line",
        Process(script=LOCK),
        {"`import numpy`": Process("-c", "import numpy")},
        1.0,
        20,
    ),
    Row(
        "`lock()`, then `import torch`",
        Process(script=LOCK + "import torch"),
        {"`import torch`": Process("-c", "import torch")},
        1.1,
        15,
        1,
    ),
    *(
        Row(
            f"Locked step of a {name}",
            Call("step", model=model, mode="lock"),
            {
                "its own flags": Call("step", model=model, mode="flags"),
                "no flags": Call("step", model=model, mode="plain"),
            },
            1.02,
            12,
        )
        for model, name in TRAINED.items()
    ),
    *(
        Row(
            f"Step of a {name}, with a receipt",
            Call("step", model=model, mode="receipt"),
            {"locked": Call("step", model=model, mode="lock")},
            1.03,
            12,
            most_bytes=2000,
        )
        for model, name in {**TRAINED, "resnet-50": "torch ResNet-50"}.items()
    ),
    locked("10,000 tasks, `ThreadPoolExecutor`", "tasks", pool="threads"),
    locked("10,000 tasks, `ProcessPoolExecutor`", "tasks", pool="processes"),
    locked("10,000 tasks, `joblib.Parallel`", "tasks", pool="joblib"),
    locked("10,000 tasks, `Pool.imap`", "tasks", pool="imap"),
    locked("10,000 tasks in chunks, `Pool.map`", "tasks", pool="map"),
    *(
        locked(f"100,000 files, `{how}`", "listing", how=how)
        for how in ("os.listdir", "os.scandir", "os.walk", "glob.glob")
    ),
    Row(
        "`detsdk audit`",
        Process("-m", "detsdk", "audit"),
        {"torch's `collect_env`": Process("-m", "torch.utils.collect_env")},
        0.25,
        7,
        1,
    ),
    Row(
        "`verify` of two equal 1 GB results",
        Call("comparing", mode="verify"),
        {"`assert_close`": Call("comparing", mode="plain")},
        0.5,
        7,
        1,
    ),
    Row(
        "`verify(model, x)` on ResNet-50, 8 images",
        Call("verifying", mode="verify"),
        {"three plain calls": Call("verifying", mode="plain")},
        1.05,
        5,
    ),
    verified("a torch script", "torch_training.py"),
    verified("a torch script", "torch_training.py", blocks_namespaces=True),
    verified("a NumPy script", "numpy_training.py"),
    *(
        Row(
            f"Traced step of a {TRAINED[model]}",
            Call("step", model=model, mode="traced"),
            {"untraced": Call("step", model=model, mode="lock")},
            1.5,
            8,
            2,
        )
        for model in ("transformer", "resnet")
    ),
    *(
        Row(
            f"Portable step of a {TRAINED[model]}",
            Call("step", model=model, mode="portable"),
            {
                "locked, on AVX2": Call("step", model=model, mode="avx2"),
                "locked, on this CPU's best": Call("step", model=model, mode="lock"),
            },
            1.5,
            6,
            2,
        )
        for model in ("transformer", "resnet")
    ),
    *(
        invariant(f"32 rows, {name}", 1.3, "inferring", model=name)
        for name in ("DistilBERT", "ResNet-50")
    ),
    invariant("32 embeddings, MiniLM", 1.25, "embedding"),
    *(
        invariant(
            f"`generate` on {words}, {model}, {dtype}",
            *(target, "generating"),
            model=model,
            dtype=dtype,
            prompts=prompts,
        )
        for model, dtype in [
            ("distilgpt2", "float32"),
            ("SmolLM2-135M", "float32"),
            ("SmolLM2-135M", "bfloat16"),
        ]
        for prompts, words, target in [(8, "8 prompts", 1.25), (1, "one prompt", 1.5)]
    ),
]


def tenfold(name: str, function: str, size: str, first: float, **options: object) -> Growth:
    # Or glibc keeps freed tensors, and even plain calls of a model seem to grow.
    returned = {"MALLOC_MMAP_THRESHOLD_": "131072"}
    sides = (Call(function, returned, **{size: n}, **options) for n in (first, 10 * first))
    return Growth(name, *sides)


_GIGABYTES = 1.0 if psutil.virtual_memory().available > 40e9 else 0.5
GROWTH = [
    tenfold("Locked step, 16 to 160 rows", "step", "rows", 16, model="transformer", mode="lock"),
    *(
        tenfold(
            f"{first:,} to {10 * first:,} steps of a {name}, with a receipt",
            *("step", "steps", first),
            model=model,
            mode="receipt",
            rows=2,
        )._replace(memory=1)
        for model, name, first in [
            ("perceptron", "torch perceptron", 2000),
            ("transformer", TRAINED["transformer"], 30),
            ("keras", TRAINED["keras"], 200),
        ]
    ),
    tenfold("10,000 to 100,000 tasks", "tasks", "count", 10_000, pool="imap", mode="lock"),
    tenfold(
        "100,000 to 1,000,000 files", "listing", "count", 100_000, how="os.scandir", mode="lock"
    ),
    tenfold(
        f"`verify` of {_GIGABYTES:g} to {10 * _GIGABYTES:g} GB",
        *("comparing", "gigabytes", _GIGABYTES),
        mode="verify",
    ),
    tenfold("`verify` of 1 GB, 2 to 20 runs", "comparing", "runs", 2, mode="verify")._replace(
        memory=1
    ),
    tenfold(
        "`verify` on ResNet-50, 3 to 30 runs", "verifying", "runs", 3, mode="verify", rows=2
    )._replace(memory=1),
    tenfold(
        "1 to 10 traced steps", "step", "steps", 1, model="transformer", mode="traced"
    )._replace(memory=1),
    tenfold(
        "`batch_invariant`, 8 to 80 rows",
        "inferring",
        "rows",
        8,
        model="DistilBERT",
        mode="invariant",
    ),
]
