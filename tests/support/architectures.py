"""Tiny models of transformers' architectures, and what batch invariance promises for each kind."""

import copy

import torch
import transformers

from detsdk import batch_invariant

VOCABULARY, LENGTHS = 97, (13, 1, 6, 21, 9)
_COMMON = {
    "vocab_size": VOCABULARY,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
    **dict.fromkeys(("hidden_size", "d_model", "dim"), 48),
    **dict.fromkeys(("intermediate_size", "ffn_dim", "d_ff", "hidden_dim"), 72),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 72),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 40),
    **dict.fromkeys(("num_hidden_layers", "encoder_layers", "decoder_layers"), 2),
    **dict.fromkeys(("num_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
    "num_key_value_heads": 2,
    "num_experts_per_tok": 3,
    "max_position_embeddings": 64,
    "decoder_start_token_id": 0,
    "initializer_range": 0.1,
    "num_decoder_layers": 2,
}
_WINDOW = {"sliding_window": 5, "head_dim": 12}
_LATENT = {
    "kv_lora_rank": 16,
    "q_lora_rank": 24,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 12,
    "num_key_value_heads": 4,
    "n_group": 2,
    "topk_group": 2,
    "first_k_dense_replace": 1,
}
_IMAGES = {"image_size": 24, "patch_size": 8}
_TOWER = {key: _COMMON[key] for key in ("hidden_size", "intermediate_size", "num_attention_heads")}
_TOWER["num_hidden_layers"] = 2
_RESNET = {"embedding_size": 8, "hidden_sizes": [12, 20], "depths": [1, 1]}
#: What a configuration needs beyond the common sizes.
_OPTIONS = {
    **dict.fromkeys(("mistral", "gemma2", "gpt_oss"), _WINDOW),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3"), _LATENT),
    "gemma3_text": {**_WINDOW, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen3": {"head_dim": 12},
    "opt": {"word_embed_proj_dim": 48},
    "gptj": {"rotary_dim": 8},
    "phi": {"partial_rotary_factor": 0.5},
    "gpt_neox": {"rotary_pct": 0.5},
    "modernbert": {"local_attention": 8, "cls_token_id": 0, "sep_token_id": 2},
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "t5": {"d_kv": 12, "decoder_start_token_id": 0},
    "whisper": {
        "num_mel_bins": 10,
        "max_source_positions": 15,
        "max_target_positions": 64,
        "begin_suppress_tokens": None,
    },
    "wav2vec2": {
        "conv_dim": (12, 12),
        "conv_stride": (5, 2),
        "conv_kernel": (10, 3),
        "num_conv_pos_embeddings": 8,
        "num_conv_pos_embedding_groups": 2,
        "feat_extract_norm": "layer",
        "do_stable_layer_norm": True,
    },
    "vit": _IMAGES,
    "dinov2": {**_IMAGES, "image_size": 40},
    "swin": {"embed_dim": 12, "depths": [2, 1], "num_heads": [2, 2], "window_size": 3},
    "convnext": {"hidden_sizes": [12, 20], "depths": [1, 1], "num_stages": 2},
    "resnet": _RESNET,
    "clip": {"text_config": _TOWER, "vision_config": {**_TOWER, **_IMAGES}},
    "detr": {"backbone_config": {"model_type": "resnet", **_RESNET}, "num_queries": 5},
}


def tiny(name, auto="AutoModel", dtype="float32", attention=None, experts=None, **options):
    kind = transformers.CONFIG_MAPPING[name]
    usual = kind(**{k: v for k, v in _OPTIONS.get(name, {}).items() if k == "backbone_config"})
    sizes = {key: value for key, value in _COMMON.items() if hasattr(usual, key)}
    sizes = {kind.attribute_map.get(key, key): value for key, value in sizes.items()}
    sizes = {k: v for k, v in sizes.items() if not isinstance(getattr(kind, k, None), property)}
    config = kind(**{**sizes, **_OPTIONS.get(name, {}), **options})
    choices = {"attn_implementation": attention, "experts_implementation": experts}
    torch.manual_seed(0)
    chosen = {key: value for key, value in choices.items() if value}
    model = getattr(transformers, auto).from_config(config, dtype=getattr(torch, dtype), **chosen)
    return model.eval()


def texts():
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(3, VOCABULARY, (each,), generator=generator) for each in LENGTHS]


def padded(rows, left, extra=0):
    """The inputs, and each row's place. `left` is the share of the padding that comes first."""
    width = max(map(len, rows)) + extra
    ids, places = rows[0].new_ones((len(rows), width)), []
    mask = torch.zeros(ids.shape, dtype=torch.long)
    for number, row in enumerate(rows):
        start = int((width - len(row)) * left)
        places.append((number, slice(start, start + len(row))))
        ids[places[-1]], mask[places[-1]] = row, 1
    return {"input_ids": ids, "attention_mask": mask}, places


def same(ours, theirs):
    return all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True))


def _error(values, exact):
    return (values.double() - exact).square().mean().sqrt()


def _is_accurate(model, run):
    exact = copy.deepcopy(model)
    exact.set_experts_implementation("eager")  # the others have no float64
    exact = run(exact.double())
    return _error(run(batch_invariant(model)), exact) <= 1.2 * _error(run(model), exact)


def _padding_checks(run, rows):
    alone = [run({"input_ids": row[None]})[0] for row in rows]

    def batched(left, extra, order=1, threads=1):
        inputs, places = padded(rows[::order], left, extra)
        torch.set_num_threads(threads)
        result = run(inputs)
        torch.set_num_threads(1)
        return same([result[each] for each in places], alone[::order])

    return {
        "right padding": lambda: batched(0, 0),
        "left padding": lambda: batched(1, 0, order=-1),
        "both, on 3 threads": lambda: batched(0.4, 19, threads=3),
    }


def _gradient_check(model, inputs):
    def run(which):
        model.zero_grad()
        with torch.enable_grad():
            output = which(**inputs)[0]
            output.float().sin().sum().backward()
        return output, torch.cat(
            [e.grad.flatten() for e in model.parameters() if e.grad is not None]
        )

    wrapped = batch_invariant(model)
    (_, wanted), (output, found) = run(model), run(wrapped)
    tolerance = 1e-3 if model.dtype is torch.float32 else 0.3
    is_close = (found - wanted).norm() <= tolerance * wanted.norm()
    return is_close and torch.equal(output, wrapped(**inputs)[0])


def _generating_checks(wrapped, rows, score):
    """`score` takes a prompt and what was generated, and gives those tokens' logits in one pass."""

    def generate(some, **options):
        inputs = padded(some, 0 if wrapped.config.is_encoder_decoder else 1)[0]
        options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False, **options}
        outputs = {"return_dict_in_generate": True, "output_logits": True, "output_scores": True}
        return wrapped.generate(**inputs, **options, **outputs)

    def decodes(**options):
        output = generate(rows, **options)
        scored = [score(row, new[-4:]).float() for row, new in zip(rows, output.sequences)]
        return same(torch.stack(output.logits, 1), scored)

    def beams():
        alone = [generate([row], num_beams=3).sequences_scores[0] for row in rows[:2]]
        return same(generate(rows, num_beams=3).sequences_scores[:2], alone)

    return {
        "cache": decodes,
        "static cache": lambda: decodes(cache_implementation="static"),
        "beams": beams,
    }


def decoder_checks(model):
    wrapped, rows = batch_invariant(model), texts()
    inputs, places = padded(rows, 1)

    def score(prompt, new):
        return wrapped(torch.cat([prompt, new[:-1]])[None]).logits[0, -len(new) :]

    def chunks():
        cache, parts = None, []
        for start, end in (0, 8), (8, 9), (9, 21):
            ids, mask = inputs["input_ids"][:, start:end], inputs["attention_mask"][:, :end]
            output = wrapped(ids, attention_mask=mask, past_key_values=cache, use_cache=True)
            cache = output.past_key_values
            parts.append(output.logits)
        whole = torch.cat(parts, 1)
        return same([whole[each] for each in places], [wrapped(e[None]).logits[0] for e in rows])

    def positions():
        counted = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        return torch.equal(
            wrapped(**inputs, position_ids=counted).logits[places[0]],
            wrapped(rows[0][None]).logits[0],
        )

    return {
        **encoder_checks(model),
        **_generating_checks(wrapped, rows, score),
        "chunks": chunks,
        "positions": positions,
    }


def encoder_checks(model):
    wrapped, rows = batch_invariant(model), texts()
    return {
        **_padding_checks(lambda inputs: wrapped(**inputs)[0], rows),
        "gradients": lambda: _gradient_check(model, padded(rows, 0)[0]),
        "accuracy": lambda: _is_accurate(model, lambda which: which(rows[3][None])[0]),
    }


def translator_checks(model):
    wrapped, rows = batch_invariant(model), texts()
    target = rows[2][None]

    def score(prompt, new):
        start = new.new_tensor([model.config.decoder_start_token_id])
        return wrapped(prompt[None], decoder_input_ids=torch.cat([start, new[:-1]])[None]).logits[0]

    def translate(which):
        return which(rows[3][None], decoder_input_ids=target).logits

    inputs = {**padded(rows, 0)[0], "decoder_input_ids": target.expand(len(rows), -1)}
    encoder = batch_invariant(model.get_encoder())
    return {
        **_padding_checks(lambda inputs: encoder(**inputs)[0], rows),
        **_generating_checks(wrapped, rows, score),
        "gradients": lambda: _gradient_check(model, inputs),
        "accuracy": lambda: _is_accurate(model, translate),
    }


def row_checks(model, **inputs):
    """For inputs of one size, such as images."""
    wrapped = batch_invariant(model)

    def run(which, rows=slice(None)):
        cast = {k: v.to(which.dtype) if v.is_floating_point() else v for k, v in inputs.items()}
        output = which(**{name: each[rows] for name, each in cast.items()})
        return (
            torch.cat([output.text_embeds, output.image_embeds], 1)
            if "text_embeds" in output
            else output[0]
        )

    def batched():
        torch.set_num_threads(3)
        whole = run(wrapped)
        torch.set_num_threads(1)
        return same(whole, [run(wrapped, [each])[0] for each in range(len(whole))])

    cast = {k: v.to(model.dtype) if v.is_floating_point() else v for k, v in inputs.items()}
    return {
        "batch": batched,
        "gradients": lambda: _gradient_check(model, cast),
        "accuracy": lambda: _is_accurate(model, run),
    }


def inputs_of(name):
    """Three rows for a model of sound or images."""
    torch.manual_seed(1)
    tokens, pixels = torch.randint(3, VOCABULARY, (3, 7)), torch.randn(3, 3, 24, 24)
    return {
        "whisper": {"input_features": torch.randn(3, 10, 30), "decoder_input_ids": tokens},
        "wav2vec2": {"input_values": torch.randn(3, 200)},
        "detr": {"pixel_values": pixels, "pixel_mask": torch.ones(3, 24, 24).long()},
        "clip": {"pixel_values": pixels, "input_ids": tokens},
    }.get(name, {"pixel_values": pixels})
