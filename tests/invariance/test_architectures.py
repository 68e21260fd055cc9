"""Transformers' architectures are invariant to the batch, padding, threads and the cache."""

import pytest
from support import needs, warns

from detsdk import DetsdkError, batch_invariant

pytestmark = [needs("torch", "transformers"), pytest.mark.filterwarnings("ignore::FutureWarning")]
FORMS = ("float32", None), ("bfloat16", "eager"), ("bfloat16", None), ("float32", "eager")


def each_of(usual, others):
    """Each usual architecture in two forms. All the rest is `extended`."""
    rest = pytest.mark.extended
    return pytest.mark.parametrize(
        ("name", "dtype", "attention"),
        [
            pytest.param(name, *form, marks=[] if name in usual.split() and number < 2 else rest)
            for name in f"{usual} {others}".split()
            for number, form in enumerate(FORMS)
        ],
    )


@pytest.fixture
def zoo():
    import torch
    from support import architectures

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        yield architectures
    torch.set_num_threads(threads)


def failing(checks):
    return [name for name, check in checks.items() if not check()]


@each_of(
    "gpt2 llama gemma2 mixtral",
    "mistral gemma3_text qwen2 qwen3 phi phi3 opt gpt_neox gptj gpt_bigcode bloom falcon "
    "qwen2_moe olmoe granitemoe deepseek_v2 deepseek_v3 gpt_oss",
)
def test_decoders(zoo, name, dtype, attention):
    model = zoo.tiny(name, "AutoModelForCausalLM", dtype, attention)
    assert failing(zoo.decoder_checks(model)) == []


@pytest.mark.parametrize("experts", ["eager", "batched_mm"])
@pytest.mark.parametrize("name", ["mixtral", pytest.param("gpt_oss", marks=pytest.mark.extended)])
def test_each_way_to_run_experts(zoo, name, experts):
    model = zoo.tiny(name, "AutoModelForCausalLM", "bfloat16", experts=experts)
    assert failing(zoo.decoder_checks(model)) == []


@each_of("bert roberta", "distilbert mpnet deberta-v2 modernbert albert electra roformer")
def test_encoders(zoo, name, dtype, attention):
    assert failing(zoo.encoder_checks(zoo.tiny(name, "AutoModel", dtype, attention))) == []


@each_of("t5 bart", "marian m2m_100")
def test_translators(zoo, name, dtype, attention):
    model = zoo.tiny(name, "AutoModelForSeq2SeqLM", dtype, attention)
    assert failing(zoo.translator_checks(model)) == []


@each_of("whisper resnet", "wav2vec2 vit dinov2 swin convnext detr clip")
def test_sound_and_images(zoo, name, dtype, attention):
    model = zoo.tiny(name, "AutoModel", dtype, attention)
    assert failing(zoo.row_checks(model, **zoo.inputs_of(name))) == []


def test_the_plain_model_fails_the_checks(zoo, monkeypatch):
    monkeypatch.setattr(zoo, "batch_invariant", lambda model: model)
    found = failing(zoo.decoder_checks(zoo.tiny("llama", "AutoModelForCausalLM")))
    assert {"left padding", "cache", "chunks"} <= set(found)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_changes_neither_logits_nor_gradients(zoo, is_reentrant):
    import torch

    model = zoo.tiny("llama", "AutoModelForCausalLM").train()
    inputs = zoo.padded(zoo.texts(), 1)[0]

    def run():
        model.zero_grad()
        with torch.enable_grad():
            logits = batch_invariant(model)(**inputs, use_cache=False).logits
            logits[:, -1].sin().sum().backward()
        return logits, [each.grad for each in model.parameters()]

    logits, gradients = run()
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    again = run()
    assert torch.equal(again[0], logits)
    torch.testing.assert_close(again[1], gradients, rtol=1e-3, atol=1e-4)


def test_an_encoder_without_positions_keeps_its_outputs_in_place(zoo):
    import torch

    encoder = batch_invariant(zoo.tiny("bart", attention="eager").get_encoder())
    inputs, places = zoo.padded(zoo.texts(), 1)
    whole = encoder(**inputs, output_attentions=True, output_hidden_states=True)
    alone = encoder(zoo.texts()[0][None], output_attentions=True, output_hidden_states=True)
    own = places[0][1]
    assert torch.equal(whole.attentions[1][0, :, own, own], alone.attentions[1][0])
    assert torch.equal(whole.hidden_states[1][0, own], alone.hidden_states[1][0])


def test_a_compiled_encoder_is_given_positions(zoo):
    import torch

    model = batch_invariant(torch.compile(zoo.tiny("bert")))
    inputs, places = zoo.padded(zoo.texts(), 1)
    assert torch.equal(model(**inputs)[0][places[0]], model(zoo.texts()[0][None])[0][0])


@pytest.mark.parametrize("name", ["bert", "bart"])
def test_a_direct_call_of_forward_is_given_positions(zoo, name):
    import torch

    model = zoo.tiny(name).get_encoder() if name == "bart" else zoo.tiny(name)
    forward, (inputs, places) = type(model).forward, zoo.padded(zoo.texts(), 1)
    alone = batch_invariant(model)(zoo.texts()[0][None])[0][0]
    for call in (
        batch_invariant(model).forward,
        batch_invariant(model.forward),
        batch_invariant(lambda **given: model.forward(**given)),  # as an adapter of PEFT's does
        batch_invariant(model),
    ):
        assert torch.equal(call(**inputs)[0][places[0]], alone)
    assert type(model).forward is forward


def test_the_indices_of_a_beam_search_do_not_count_as_mixed_rows(zoo):
    import torch

    model = batch_invariant(zoo.tiny("llama", "AutoModelForCausalLM"))
    options = {"num_beams": 3, "max_new_tokens": 3, "return_dict_in_generate": True}
    result = model.generate(**zoo.padded(zoo.texts(), 1)[0], **options, output_scores=True)
    assert result.beam_indices[-1, 0] >= 3
    with pytest.raises(DetsdkError, match="depends on the other rows"):
        batch_invariant(lambda x: x.sum(1) + len(x))(torch.arange(6).view(2, 3))


@pytest.mark.parametrize("name", ["bert", "gpt2", "opt"])
def test_rows_may_be_padded_on_different_sides(zoo, name):
    import torch

    model = batch_invariant(zoo.tiny(name))
    tokens, mask = torch.arange(3, 11).view(2, 4), torch.tensor([[0, 1, 1, 1], [1, 1, 0, 0]])
    whole = model(tokens, attention_mask=mask)[0]
    assert torch.equal(whole[1:], model(tokens[1:], attention_mask=mask[1:])[0])


def test_a_decoder_that_counts_padding_and_takes_no_positions_is_reported(zoo):
    model = batch_invariant(zoo.tiny("bart", "AutoModelForCausalLM"))
    with warns("positions that BartDecoder gives"):
        model(**zoo.padded(zoo.texts(), 1)[0])
