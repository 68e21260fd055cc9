"""A tiny language model and its prompts, for the tests of serving."""

PROMPTS = [[5, 9, 2], [7], [3, 3, 8, 4, 6, 11, 2], [12, 5], [4, 10, 9, 6, 13]]
END = 1


def language_model():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 24, "hidden_size": 36, "intermediate_size": 70, "num_hidden_layers": 1}
    tokens = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": END}
    config = LlamaConfig(**sizes, **tokens, num_attention_heads=2, initializer_range=0.1)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return LlamaForCausalLM(config).eval()


def padded(prompts):
    import torch

    length = max(map(len, prompts))
    tokens = torch.tensor([[0] * (length - len(each)) + each for each in prompts])
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long()}


def new_tokens(model, prompts, **options):
    """What each row has generated, up to its end."""
    batch = padded(prompts)
    rows = model.generate(**batch, **{"max_new_tokens": 8, **options})
    rows = rows[:, batch["input_ids"].shape[1] :].tolist()
    return [row[: row.index(END) + 1] if END in row else row for row in rows]
