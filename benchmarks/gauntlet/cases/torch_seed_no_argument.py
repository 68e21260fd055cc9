"""Samples from a toy diffusion loop that asks for fresh entropy with torch.seed() and
Generator.seed() on every request.

needs: torch
kind: fixable
seeded: yes
source: none
"""

import hashlib

import torch


def generate():
    torch.seed()
    step_noise = torch.Generator()
    step_noise.seed()
    start = torch.randn(4, 8)
    noise = torch.randn(5, 4, 8, generator=step_noise)
    latent = start
    for step in range(5):
        latent = 0.8 * torch.tanh(latent) + 0.1 * noise[step]
    return start, noise, latent


starts, noises, images = zip(*(generate() for _ in range(3)))
assert len({s.numpy().tobytes() for s in starts}) == 3, "requests share a starting latent"
assert len({n.numpy().tobytes() for n in noises}) == 3, "requests share their step noise"
print(hashlib.sha256(torch.stack(images).numpy().tobytes()).hexdigest())
