"""What `batch_invariant()` costs models of the sizes of SmolLM2-135M and all-MiniLM-L6-v2."""

import functools

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

import detsdk
from detsdk._libraries.torch.selftest.invariance_support import FLOATS, drawing, short, times_of
from detsdk._selftest.cases import benchmark


def _model(device, kind, name, layers, **sizes):
    drawing(device)
    if device == "cpu":
        layers = 1
        sizes.update(vocab_size=100, hidden_size=72, intermediate_size=8)
    with torch.device(device):
        config = AutoConfig.for_model(name, num_hidden_layers=layers, **sizes)
        return kind.from_config(config).eval()


def _batch(device, count, length):
    lengths = length - torch.arange(count, device=device) * (length // 2) // count
    mask = (torch.arange(length, device=device) < lengths[:, None]).long()
    return {"input_ids": torch.randint_like(mask, 3, 100), "attention_mask": mask}


def _figures(device, name, model, work, rounds):
    models = model, detsdk.batch_invariant(model)
    with torch.no_grad():
        plain, own = times_of(device, *(functools.partial(work, e) for e in models), rounds=rounds)
    name = f"{name}, {short(model.dtype)}"
    return {f"{name}: plain, ms": plain * 1000, f"{name} / plain": own / plain}


@benchmark()
def generate(device):
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152, "pad_token_id": 0}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    model, figures = _model(device, AutoModelForCausalLM, "llama", 30, **sizes, **heads), {}
    for dtype in FLOATS[:2]:
        for count in (1, 8):
            inputs = {name: each.flip(1) for name, each in _batch(device, count, 32).items()}
            options = {**inputs, "max_new_tokens": 8, "min_new_tokens": 8}

            def work(each, options=options):
                each.generate(**options)

            figures |= _figures(device, f"batch of {count}", model.to(dtype), work, 2)
    return figures


@benchmark()
def embeddings(device):
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12}
    model, figures = _model(device, AutoModel, "bert", 6, **sizes), {}
    inputs = _batch(device, *((64, 128) if device == "cuda" else (2, 8)))
    for dtype in FLOATS[:2]:
        figures |= _figures(device, "batch", model.to(dtype), lambda each: each(**inputs), 9)
    return figures
