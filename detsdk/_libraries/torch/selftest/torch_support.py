"""What the cases of PyTorch share."""

import contextlib

import torch
from torch import nn

from detsdk._selftest.cases import SkipError


def sized(device, on_gpu, on_cpu):
    """A size that keeps the device's blocks racing, or one that the CPU finishes at once."""
    require(device)
    return on_gpu if device == "cuda" else on_cpu


def require(device):
    if device == "cuda" and not torch.cuda.is_available():
        raise SkipError("torch sees no GPU")


def source_of(device):
    """A function that gives the same random tensors in every process."""
    require(device)
    generator = torch.Generator(device).manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator, device=device)


@contextlib.contextmanager
def seeded(device):
    """A block with the seed that a careful program sets by hand, which later cases do not see."""
    require(device)
    with torch.random.fork_rng([0] if device == "cuda" else []):
        torch.manual_seed(0)
        yield


def on_host(tensors):
    return [each.detach().float().cpu().numpy() for each in tensors]


def gradients(function, *inputs):
    """The function's result, and the gradients of its inputs."""
    inputs = [each.detach().requires_grad_() for each in inputs]
    result = function(*inputs)
    return on_host([result, *torch.autograd.grad(result.float().square().sum(), inputs)])


class Training:
    """A small network with convolutions, dropout and pooling by atomics, and its optimizer."""

    def __init__(self, device, **options):
        width, self.batch, self.side = sized(device, (64, 32, 32), (4, 2, 8))
        self.device = device
        self.model = nn.Sequential(
            *(nn.Conv2d(3, width, 5), nn.BatchNorm2d(width), nn.ReLU(), nn.Dropout(0.1)),
            *(nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.Conv2d(width, width, 3)),
            *(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)),
        ).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), **options)

    def loss(self):
        images = torch.randn(self.batch, 3, self.side, self.side, device=self.device)
        labels = torch.randint(10, (self.batch,), device=self.device)
        return nn.functional.cross_entropy(self.model(images), labels)

    def run(self, steps):
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.loss().backward()
            self.optimizer.step()
        return self.weights()

    def weights(self):
        return on_host(self.model.parameters())


def are_equal(first, second):
    return [each.tobytes() for each in first] == [each.tobytes() for each in second]
