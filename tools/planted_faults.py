"""Count false alarms and missed faults of `verify(copy, x, reference=model)`.

For each seed, model and kind of copy, it checks one sound copy and one with a planted fault.
It needs torch, transformers, onnx, onnxruntime, onnxscript and OpenCV, and downloads nothing.

    python tools/planted_faults.py --seeds 3
"""

from __future__ import annotations

import argparse
import copy
import io
import logging
import random
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
from torch import nn

import detsdk


class Residual(nn.Module):
    """A block of a transformer, without attention."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.up = nn.LayerNorm(32), nn.Linear(32, 64)
        self.act, self.down = nn.GELU(), nn.Linear(64, 32)

    def forward(self, x: Any) -> Any:
        return x + self.down(self.act(self.up(self.norm(x))))


class Basic(nn.Module):
    """A block of a ResNet, which uses one in-place activation twice."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(8, 8, 3, padding=1, bias=False) for _ in range(2))
        self.bn1, self.bn2, self.relu = nn.BatchNorm2d(8), nn.BatchNorm2d(8), nn.ReLU(inplace=True)

    def forward(self, x: Any) -> Any:
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x
        return self.relu(out)


class First(nn.Module):
    """A model of transformers, reduced to its first output."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any) -> Any:
        return self.model(ids, attention_mask=ids > 0, use_cache=False)[0]


def deep() -> tuple[Any, Any]:
    return nn.Sequential(*(Residual() for _ in range(24)), nn.Linear(32, 5)), torch.randn(6, 32)


def convolutional() -> tuple[Any, Any]:
    stem = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)
    return nn.Sequential(*stem, Basic(), Basic(), Basic(), *head), torch.randn(4, 3, 16, 16)


def transformer(name: str) -> Callable[[], tuple[Any, Any]]:
    def make() -> tuple[Any, Any]:
        import transformers

        sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 99}
        config = transformers.AutoConfig.for_model(
            name, num_hidden_layers=3, num_attention_heads=4, initializer_range=0.15, **sizes
        )
        return First(transformers.AutoModel.from_config(config)), torch.randint(3, 99, (2, 12))

    return make


MODELS = {
    "deep": deep,
    "conv": convolutional,
    "bert": transformer("bert"),
    "llama": transformer("llama"),
}


def as_if_trained(model: Any) -> Any:
    """Norms and biases start as ones and zeros, which round exactly and hide in a fused layer."""
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1 and tensor.is_floating_point() and "freq" not in name:
            is_factor = name.endswith(("weight", "running_var"))
            tensor.uniform_(*((0.6, 1.4) if is_factor else (-0.2, 0.2)))
    return model.eval()


def exported(model: Any, x: Any, *, dynamo: bool = False) -> bytes:
    if dynamo:
        program: Any = torch.onnx.export(model, (x,), dynamo=True, verbose=False)
        return bytes(program.model_proto.SerializeToString())
    torch.onnx.export(model, (x,), file := io.BytesIO(), input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    return file.getvalue()


def calibration(x: Any) -> list[Any]:
    draw = torch.randn_like if x.is_floating_point() else lambda x: torch.randint_like(x, 3, 99)
    return [draw(x) for _ in range(8)]


def onnx_int8(model: Any, x: Any, *, is_static: bool) -> Any:
    from onnxruntime import quantization

    class Reader:
        feeds = ({"x": each.numpy()} for each in calibration(x))

        def get_next(self) -> Any:
            return next(self.feeds, None)

    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "a.onnx"), Path(folder, "b.onnx")
        source.write_bytes(exported(model, x))
        kinds = ["Conv", "MatMul", "Gemm"]
        # Without reduce_range, sums overflow on a CPU that lacks VNNI, and the copy is not sound.
        if is_static:
            quantization.quantize_static(
                source, target, Reader(), op_types_to_quantize=kinds, reduce_range=True
            )
        else:
            quantization.quantize_dynamic(
                source, target, op_types_to_quantize=kinds, reduce_range=True
            )
        return ort.InferenceSession(target.read_bytes())


def torch_static(model: Any, x: Any) -> Any:
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    prepared = quantize_fx.prepare_fx(model, get_default_qconfig_mapping(), (x,))
    for each in calibration(x):
        prepared(each)
    return quantize_fx.convert_fx(prepared)


def opencv(model: Any, x: Any) -> Any:
    import cv2

    return cv2.dnn.readNetFromONNX(np.frombuffer(exported(model, x), "uint8"))


def under_autocast(model: Any, x: Any) -> Any:
    return torch.autocast("cpu", torch.bfloat16)(lambda x: model(x))


#: How to make each kind of copy, and by how much a planted fault changes its layer.
COPIES: dict[str, tuple[Callable[[Any, Any], Any], float]] = {
    "torch": (lambda model, x: model, 0.001),
    "onnx": (lambda model, x: ort.InferenceSession(exported(model, x)), 0.001),
    "onnx-dynamo": (lambda model, x: ort.InferenceSession(exported(model, x, dynamo=True)), 0.001),
    "opencv": (opencv, 0.001),
    "float16": (lambda model, x: model.half(), 0.01),
    "bfloat16": (lambda model, x: model.bfloat16(), 0.05),
    "autocast": (under_autocast, 0.05),
    "int8-dynamic": (
        lambda model, x: torch.ao.quantization.quantize_dynamic(model, {nn.Linear}),
        0.25,
    ),
    "int8-static": (torch_static, 0.25),
    "onnx-int8-dynamic": (lambda model, x: onnx_int8(model, x, is_static=False), 0.25),
    "onnx-int8-qdq": (lambda model, x: onnx_int8(model, x, is_static=True), 0.25),
}
#: FX cannot trace these models, and OpenCV is for images and plain vectors.
LEFT_OUT = {(model, kind) for model in ("bert", "llama") for kind in ("int8-static", "opencv")}


def plant(model: Any, size: float, draw: random.Random) -> tuple[str, str]:
    """Break one layer, and return its name and how."""
    layers = [
        (name, layer)
        for name, layer in model.named_modules()
        if getattr(layer, "weight", None) is not None and "pooler" not in name
    ]
    name, layer = draw.choice(layers)
    weight, how = layer.weight.data, draw.choice(["scaled", "noisy", "shuffled"])
    if how == "scaled":
        weight *= 1 + size
    elif how == "noisy":
        weight += size * weight.square().mean().sqrt() * torch.randn_like(weight)
    else:
        weight.copy_(weight.flatten()[torch.randperm(weight.numel())].view_as(weight))
    return name, how


def outcomes(seed: int, name: str, kind: str) -> dict[str, Any]:
    """What verify says of a sound copy and of a broken one."""
    torch.manual_seed(seed)
    make, size = COPIES[kind]
    model, x = MODELS[name]()
    broken = copy.deepcopy(as_if_trained(model))
    layer, how = plant(broken, size, random.Random(f"{seed} {name} {kind}"))
    sound = detsdk.verify(make(copy.deepcopy(model), x), x, reference=model)
    report = detsdk.verify(make(broken, x), x, reference=model)
    found = report.divergence
    names = (found.reference_layer or "").split(" + ") if found else []
    is_named = any(each.startswith(f"{layer} (") for each in names)
    if not sound.ok:
        print(f"false alarm: seed {seed}, {name}, {kind}:", *summary(sound), flush=True)
    if not is_named:
        what = "missed" if report.ok else "misnamed"
        print(f"{what}: seed {seed}, {name}, {kind}, {layer} {how}:", *summary(report), flush=True)
    return {"copies": 1, "false alarms": not sound.ok, "found": not report.ok, "named": is_named}


def summary(report: Any) -> list[object]:
    return [*(report.divergence.wrong_layers[:1] if report.divergence else ()), *report.notes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--copies", nargs="+", choices=COPIES, default=list(COPIES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for kind in options.copies:
            for name in (each for each in options.models if (each, kind) not in LEFT_OUT):
                counts[kind].update(outcomes(seed, name, kind))
    counts["all"] = sum(counts.values(), Counter())
    columns = "copies", "false alarms", "found", "named"
    print("| Copy | Pairs | False alarms | Faults found | Right layer |\n|---|---|---|---|---|")
    for kind, row in counts.items():
        print(f"| {kind} |", " | ".join(str(int(row[each])) for each in columns), "|")


if __name__ == "__main__":
    main()
