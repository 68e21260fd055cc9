"""Small models under `batch_invariant()`: alone and in a batch, from a cache and in one pass."""

import contextlib
import functools

import torch
import transformers
from torch.nn.functional import pad

import detsdk
from detsdk._libraries.torch.selftest.invariance_support import FLOATS, Findings, drawing, short
from detsdk._selftest.cases import check

_LENGTHS, _NEW, _VOCABULARY = (5, 41, 18), 4, 504
_TOKENS = {"vocab_size": _VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
_SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
_DECODER = {**_SIZES, "num_attention_heads": 4, "num_key_value_heads": 2}


class _Trial:
    """A model, which is wrapped inside `wrapped()` and plain outside it."""

    def __init__(self, found, model):
        self.model, self._found, self._plain = model, found, model

    @contextlib.contextmanager
    def wrapped(self):
        self.model = detsdk.batch_invariant(self._plain)
        try:
            yield
        finally:
            self.model = self._plain

    def same(self, name, *functions):
        self._found.same(f"{short(self._plain.dtype)} {name}", *functions, block=self.wrapped)

    def batch(self, count, side="left"):
        """The first `count` prompts, padded."""
        rows = [torch.arange(length) * length % 500 + 2 for length in _LENGTHS[:count]]
        gaps = [max(_LENGTHS[:count]) - len(row) for row in rows]
        rows = [pad(row, (n, 0) if side == "left" else (0, n)) for row, n in zip(rows, gaps)]
        tokens = torch.stack(rows).to(self._plain.device)
        return {"input_ids": tokens, "attention_mask": (tokens != 0).long()}

    def generate(self, inputs, **options):
        kept = {"output_logits": True, "return_dict_in_generate": True}
        result = self.model.generate(**inputs, max_new_tokens=_NEW, **kept, **options)
        return result.sequences[:1], torch.stack(result.logits, 1)[0]


def _decoding(trial):
    def one_pass():
        tokens, _ = trial.generate(trial.batch(1))
        return trial.model(tokens[:, :-1]).logits[0, -_NEW:].float()

    def sampled(count):
        seeds = {"seeds": range(7, 7 + count)} if hasattr(trial.model, "__wrapped__") else {}
        return trial.generate(trial.batch(count), do_sample=True, **seeds)[0][0, -_NEW:]

    def logits(count):
        return trial.model(**trial.batch(count, "right")).logits[0, : _LENGTHS[0]]

    def decoded(count):
        return trial.generate(trial.batch(count))[1]

    trial.same("logits", lambda: logits(1), lambda: logits(3))
    trial.same("decoding", lambda: decoded(1), lambda: decoded(3), one_pass)
    trial.same("sampling", lambda: sampled(1), lambda: sampled(3))


def _encoding(trial):
    def pooled(count):
        inputs = trial.batch(count, "right")
        mask = inputs["attention_mask"][..., None]
        return ((trial.model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1))[0]

    trial.same("embedding", lambda: pooled(1), lambda: pooled(3))


def _translating(trial):
    def one_pass():
        tokens, _ = trial.generate(trial.batch(1))
        return trial.model(**trial.batch(1), decoder_input_ids=tokens[:, :-1]).logits[0].float()

    def decoded(count, side):
        return lambda: trial.generate(trial.batch(count, side))[1]

    trial.same("decoding", decoded(1, "left"), decoded(3, "left"), decoded(3, "right"), one_pass)


def _transcribing(trial):
    sound = drawing(trial.model.device.type, trial.model.dtype)(3, 16, 100)
    tokens = trial.batch(3)["input_ids"][:, -5:]

    def logits(count):
        return trial.model(sound[:count], decoder_input_ids=tokens[:count]).logits[0, -1]

    def cached():
        earlier = trial.model(sound, decoder_input_ids=tokens[:, :-1], use_cache=True)
        last = {"decoder_input_ids": tokens[:, -1:], "past_key_values": earlier.past_key_values}
        return trial.model(sound, **last).logits[0, -1]

    trial.same("decoding", lambda: logits(1), lambda: logits(3), cached)


def _tried(device, use, kind, name, **sizes):
    found, _ = Findings(), drawing(device)
    for dtype in FLOATS[:2]:
        with found.attempt(short(dtype)), torch.no_grad():
            torch.manual_seed(0)
            config = transformers.AutoConfig.for_model(name, **{**_TOKENS, **sizes})
            model = getattr(transformers, f"AutoModel{kind}").from_config(config, dtype=dtype)
            use(_Trial(found, model.to(device).eval()))
    return found.summary()


_decoder = functools.partial(_tried, use=_decoding, kind="ForCausalLM")


@check()
def gpt2(device):
    return _decoder(device, name="gpt2", n_embd=128, n_layer=2, n_head=4)


@check()
def bert(device):
    return _tried(device, _encoding, "", "bert", **_SIZES, num_attention_heads=4)


@check()
def llama(device):
    return _decoder(device, name="llama", **_DECODER)


@check()
def experts_with_a_window(device):
    return _decoder(device, name="mixtral", **_DECODER, num_local_experts=4, sliding_window=7)


@check()
def t5(device):
    sizes = {"d_model": 128, "d_kv": 32, "d_ff": 256, "num_layers": 2, "num_heads": 4}
    return _tried(device, _translating, "ForSeq2SeqLM", "t5", **sizes, decoder_start_token_id=0)


@check()
def whisper(device):
    layers = {"layers": 2, "attention_heads": 4, "ffn_dim": 256}
    sizes = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in layers.items()}
    sizes.update(d_model=128, num_mel_bins=16, max_source_positions=50, decoder_start_token_id=1)
    return _tried(device, _transcribing, "ForSpeechSeq2Seq", "whisper", **sizes)
