"""Sets one side of a row up, and then times it once for each line that it reads."""

from __future__ import annotations

import atexit
import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

import detsdk

Work = Callable[[], object]
AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_CBWR": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
RECEIPT = Path(f"{os.getpid()}.receipt")
MODELS = {
    "DistilBERT": "distilbert/distilbert-base-uncased",
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
PROMPTS = [
    "The capital of France is",
    "Hello",
    "Write one sentence about why the sky is blue and the grass is green:",
    "def add(a, b):",
    "In 1969, the first people to walk on the",
    "My favourite food is",
    "Q: What is 17 + 25? A:",
    "Once upon a time",
]


def prepare(mode: str) -> None:
    if mode == "avx2":
        os.environ.update(AVX2)
    if mode not in ("plain", "flags"):
        # Portable mode's two threads would be a handicap of their own on a larger machine.
        threads = psutil.cpu_count(logical=False) if mode == "portable" else None
        receipt = RECEIPT if mode == "receipt" else None
        detsdk.lock(
            0, portable=mode == "portable", threads=threads, skip=["audit"], receipt=receipt
        )


def torch_step(model: str, mode: str, rows: int) -> Work:
    import torch

    if mode == "flags":
        torch.use_deterministic_algorithms(True)
    if model == "transformer":
        layers = (
            torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(4)
        )
        net, x = torch.nn.Sequential(*layers), torch.randn(rows, 64, 256)
    elif model == "perceptron":
        layers = torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 10)
        net, x = torch.nn.Sequential(*layers), torch.randn(rows, 64)
    elif model == "resnet-50":
        from transformers import ResNetConfig, ResNetModel

        net, x = ResNetModel(ResNetConfig()), torch.randn(rows // 2, 3, 224, 224)
    else:
        from transformers import ResNetConfig, ResNetModel

        widths = [64, 128, 256, 512]
        net = ResNetModel(ResNetConfig(depths=[2] * 4, layer_type="basic", hidden_sizes=widths))
        x = torch.randn(rows // 2, 3, 112, 112)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-5)

    def run() -> None:
        optimizer.zero_grad()
        output = net(x)
        loss = getattr(output, "pooler_output", output).square().mean()
        loss.backward()
        optimizer.step()

    return run


def keras_step(mode: str, rows: int) -> Work:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import keras
    import numpy as np
    import tensorflow as tf

    if mode == "flags":
        keras.utils.set_random_seed(0)
        tf.config.experimental.enable_op_determinism()
    convolutions = [keras.layers.Conv2D(width, 3, activation="relu") for width in (32, 64, 64)]
    head = keras.layers.GlobalAveragePooling2D(), keras.layers.Dropout(0.2), keras.layers.Dense(10)
    net = keras.Sequential([*convolutions, *head])
    net.compile("adam", "mse")
    x, y = np.random.rand(4 * rows, 32, 32, 3).astype("float32"), np.random.rand(4 * rows, 10)
    return lambda: net.train_on_batch(x, y)


def traced(work: Work) -> Work:
    """As `detsdk verify` does after a difference: every statement and operation, to disk."""
    from detsdk._libraries import by_name
    from detsdk._tracing.tracer import Tracer

    folder = tempfile.mkdtemp(dir=".")
    tracer = Tracer(folder, os.getcwd(), sees_operations=True)
    tracer.start()
    atexit.register(tracer.stop)
    tracer.add_library(by_name()["torch"])
    work()
    if b"aten.addcdiv_" not in b"".join(
        each.read_bytes()[: 1 << 22] for each in Path(folder).iterdir()
    ):
        sys.exit("The optimizer's operations are not in the trace.")
    return work


def step(model: str, mode: str, rows: int = 16, steps: int = 1) -> Work:
    one = keras_step(mode, rows) if model == "keras" else torch_step(model, mode, rows)
    one()

    def run() -> None:
        for _ in range(steps):
            one()

    return traced(run) if mode == "traced" else run


def small_task(number: int) -> int:
    return sum(range(number % 100))


def tasks(pool: str, mode: str, count: int = 10_000) -> Work:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    import joblib
    import numpy  # noqa: F401  # each task has its generator seeded too

    def with_executor() -> object:
        with (ThreadPoolExecutor if pool == "threads" else ProcessPoolExecutor)(2) as executor:
            futures = [executor.submit(small_task, number) for number in range(count)]
            return [future.result() for future in futures]

    def with_pool() -> object:
        with multiprocessing.Pool(2) as workers:
            return list(getattr(workers, pool)(small_task, range(count)))

    def with_joblib() -> object:
        return joblib.Parallel(2)(joblib.delayed(small_task)(number) for number in range(count))

    return {"joblib": with_joblib, "map": with_pool, "imap": with_pool}.get(pool, with_executor)


def listing(how: str, mode: str, count: int = 100_000) -> Work:
    import glob

    if not (folder := Path(f"files{count}")).exists():
        folder.mkdir()
        for number in range(count):
            os.mknod(f"{folder}/image_{number:07}.jpg")
    return {
        "os.listdir": lambda: os.listdir(folder),
        "os.scandir": lambda: [entry.path for entry in os.scandir(folder)],
        "os.walk": lambda: list(os.walk(folder)),
        "glob.glob": lambda: glob.glob(f"{folder}/*.jpg"),
    }[how]


def comparing(mode: str, gigabytes: float = 1.0, runs: int = 2) -> Work:
    import itertools

    import torch

    first = torch.rand(int(gigabytes * 1e9 / 4))
    results = first, first.clone()
    if mode == "plain":
        return lambda: torch.testing.assert_close(*results)
    turns = itertools.cycle(results)
    return lambda: passes(detsdk.verify(lambda: next(turns), runs=runs))


def passes(report: Any) -> None:
    if not report:
        sys.exit(str(report))


def pretrained(name: str, rows: int) -> tuple[Any, dict[str, Any]]:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    if name == "ResNet-50":
        model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        return model, {"pixel_values": torch.randn(rows, 3, 224, 224)}
    model = transformers.AutoModel.from_pretrained(MODELS[name])
    mask = (torch.arange(64) < torch.randint(8, 65, (rows, 1))).long()
    return model, {
        "input_ids": torch.randint(1000, 30000, (rows, 64)) * mask,
        "attention_mask": mask,
    }


def verifying(mode: str, runs: int = 3, rows: int = 8) -> Work:
    model, inputs = pretrained("ResNet-50", rows)
    x = inputs["pixel_values"]
    if mode == "plain":
        return lambda: [model(x) for _ in range(runs)]
    return lambda: passes(detsdk.verify(model, x, runs=runs))


def inferring(model: str, mode: str, rows: int = 32) -> Work:
    net, inputs = pretrained(model, rows)
    net = detsdk.batch_invariant(net) if mode == "invariant" else net
    return lambda: net(**inputs)


def embedding(mode: str, rows: int = 32) -> Work:
    import torch

    net, inputs = pretrained("MiniLM", rows)

    def embed(**batch: Any) -> Any:
        mask = batch["attention_mask"][..., None]
        mean = (net(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        return torch.nn.functional.normalize(mean, dim=1)

    function = detsdk.batch_invariant(embed) if mode == "invariant" else embed
    return lambda: function(**inputs)


def generating(model: str, dtype: str, prompts: int, mode: str, tokens: int = 16) -> Work:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[model], padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    net = transformers.AutoModelForCausalLM.from_pretrained(MODELS[model], dtype=dtype)
    net = detsdk.batch_invariant(net) if mode == "invariant" else net
    inputs = tokenizer(PROMPTS[:prompts], padding=True, return_tensors="pt")
    options = {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False}
    return lambda: net.generate(**inputs, **options, pad_token_id=tokenizer.eos_token_id)


def peak() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def written() -> int:
    return RECEIPT.stat().st_size if RECEIPT.exists() else 0


def main() -> None:
    function, options = json.loads(sys.argv[1])
    prepare(options["mode"])
    work = globals()[function](**options)
    before = psutil.Process().memory_info().rss / 1e6
    for _ in sys.stdin:
        size, start = written(), time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        print(json.dumps([seconds, peak() - before, written() - size]), flush=True)


if __name__ == "__main__":
    main()
