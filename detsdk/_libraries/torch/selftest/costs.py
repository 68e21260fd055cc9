"""What the lock and a receipt add to a training step, as ratios of times in one process."""

import torch
from torch import nn
from torch_support import sized

from detsdk._selftest.cases import benchmark, lock, seconds_of

_STEPS = 5


def _steps(model, inputs):
    optimizer = torch.optim.AdamW(model.parameters())

    def steps():
        for _ in range(_STEPS):
            optimizer.zero_grad()
            with torch.autocast(inputs.device.type, torch.bfloat16, enabled=inputs.is_cuda):
                loss = model(inputs).float().square().mean()
            loss.backward()
            optimizer.step()
        return loss.item()

    return steps


def _costs(name, model, inputs):
    steps = _steps(model, inputs)
    plain = seconds_of(steps)
    figures = {"plain step, ms": plain / _STEPS * 1000}
    for label, options in (
        ("locked", {}),
        ("locked without filling memory", {"fill_memory": False}),
        ("locked with a receipt", {"receipt": f"{name}.receipt"}),
    ):
        with lock(**options):
            figures[f"{label} / plain"] = seconds_of(steps) / plain
    return figures


@benchmark()
def transformer(device):
    width, layers, batch, length = sized(device, (1024, 8, 8, 1024), (16, 1, 2, 8))
    layer = nn.TransformerEncoderLayer(width, width // min(width, 64), 4 * width, batch_first=True)
    model = nn.TransformerEncoder(layer, layers).to(device)
    return _costs("transformer", model, torch.randn(batch, length, width, device=device))


@benchmark()
def convolutional(device):
    width, layers, batch, side = sized(device, (256, 8, 64, 56), (4, 1, 2, 8))
    blocks = [
        nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
        for _ in range(layers)
    ]
    model = nn.Sequential(*blocks).to(device)
    return _costs("convolutional", model, torch.randn(batch, width, side, side, device=device))
