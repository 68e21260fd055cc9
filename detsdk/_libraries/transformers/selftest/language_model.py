"""Training a small language model that is made from a configuration."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from detsdk._selftest.cases import SkipError, repeats


@repeats("torch.algorithms", calls=2)
def training(device):
    if device == "cuda" and not torch.cuda.is_available():
        raise SkipError("torch sees no GPU")
    width, length = (256, 2048) if device == "cuda" else (16, 8)
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "vocab_size": 100}
    config = LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=4)
    with torch.random.fork_rng([0] if device == "cuda" else []):
        torch.manual_seed(0)
        model = LlamaForCausalLM(config).to(device).train()
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            tokens = torch.randint(100, (2, length), device=device)
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16):
                loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
    return [each.detach().cpu().numpy() for each in model.parameters()]
