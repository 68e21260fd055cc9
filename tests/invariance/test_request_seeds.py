"""What is sampled for a request does not depend on the other requests."""

import json

import numpy as np
import pytest
from support import ROOT, needs, refuses, warns
from support.serving import END, PROMPTS, language_model, new_tokens

from detsdk import batch_invariant, request_seeds

pytestmark = needs("torch")
SEEDS = [11, 0, -3, 2**70, 11]


@needs("transformers")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_k": 5, "temperature": 0.7},
        {"top_p": 0.8, "top_k": 0},
        {"num_return_sequences": 3},
        {"num_beams": 2},
    ],
)
def test_generated_tokens_follow_the_requests_seed(torch, options):
    model, options = language_model(), {**options, "do_sample": True}
    wrapped, state = batch_invariant(model), torch.get_rng_state()
    together = new_tokens(wrapped, PROMPTS, seeds=SEEDS, **options)
    alone = [new_tokens(wrapped, [p], seeds=[s], **options) for p, s in zip(PROMPTS, SEEDS)]
    assert together == [row for rows in alone for row in rows]
    assert len(set(map(tuple, together))) == len(together)
    with request_seeds(np.array(SEEDS[::-1], object)):
        assert sorted(new_tokens(model, PROMPTS[::-1], **options)) == sorted(together)
    assert together != new_tokens(wrapped, PROMPTS, seeds=range(5), **options)
    assert torch.get_rng_state().equal(state)
    if "num_return_sequences" in options:
        assert {row[-1] == END for row in together} == {True, False}


@needs("transformers")
def test_without_seeds_tokens_follow_torchs_seed_and_equal_prompts_differ(torch):
    model, options = language_model(), {"do_sample": True, "min_new_tokens": 8}

    def sampled(model, prompts, seed=1):
        torch.manual_seed(seed)
        return new_tokens(model, prompts, **options)

    assert sampled(model, PROMPTS) != [sampled(model, [each])[0] for each in PROMPTS]
    wrapped = batch_invariant(model)
    together = sampled(wrapped, PROMPTS)
    assert together == [sampled(wrapped, [each])[0] for each in PROMPTS]
    assert together == sampled(batch_invariant(model, tile=1), PROMPTS)
    assert together != sampled(wrapped, PROMPTS, seed=2)
    assert len(set(map(tuple, sampled(wrapped, PROMPTS[:1] * 6)))) == 6


@pytest.mark.parametrize("seeds", [range(4000), None])
def test_samples_have_the_right_distribution(torch, seeds):
    weights = torch.tensor([1.0, 0, 2, 5]).expand(4000, 4)
    sample = batch_invariant(lambda rows, *options: torch.multinomial(rows, *options))
    shares = weights[0] / 8
    independent = shares[:, None] * shares
    distinct = (independent / (1 - shares[:, None])).fill_diagonal_(0)
    for replacement, wanted in (True, independent), (False, distinct):
        pairs = sample(weights, 2, replacement, seeds=seeds)
        found = torch.bincount(pairs[:, 0] * 4 + pairs[:, 1], minlength=16).view(4, 4) / 4000
        assert ((found - wanted).abs() <= 4 * (wanted / 4000).sqrt()).all()


def ways_to_draw(torch):
    distributions = torch.distributions
    return {
        "multinomial": lambda x: torch.multinomial(x, 1),
        "with replacement": lambda x: torch.multinomial(x, 4, True),
        "without replacement": lambda x: torch.multinomial(x, 3),
        "second draw": lambda x: (x.multinomial(1), x.multinomial(5, True))[1],
        "rand": lambda x: torch.rand(len(x)),
        "rand_like": torch.rand_like,
        "randint": lambda x: torch.randint(3, 1000, (len(x), 2)),
        "randn": lambda x: torch.randn(len(x), 3, dtype=torch.float64),
        "exponential_": lambda x: torch.empty_like(x).exponential_(),
        "Categorical": lambda x: distributions.Categorical(x).sample(),
        "Normal": lambda x: distributions.Normal(x, 2.0).sample(),
        "Bernoulli": lambda x: distributions.Bernoulli(x / 8).sample(),
    }


def stored_draws(torch):
    weights = torch.arange(1.0, 7).expand(3, 6)
    ways = ways_to_draw(torch)
    draws = {name: batch_invariant(ways[name])(weights, seeds=[0, 7, -1]) for name in ways}
    with request_seeds([7]):
        draws["copies"] = torch.multinomial(weights, 4, True)
    torch.manual_seed(7)
    draws["no seeds"] = batch_invariant(ways["with replacement"])(weights)
    return {name: each.tolist() for name, each in draws.items()}


def test_the_numbers_are_the_stored_ones(torch):
    """No release may change them. Never write the file again."""
    stored = json.loads((ROOT / "tests/stored/request-draws-1.json").read_text())
    drawn = stored_draws(torch)
    for name, numbers in stored.items():  # a logarithm's last bit can follow the CPU
        np.testing.assert_allclose(drawn[name], numbers, rtol=1e-6, atol=1e-6, err_msg=name)


def test_each_way_to_draw_gives_a_row_the_same_alone(torch):
    weights = torch.rand(5, 40) + 0.5
    for name, draw in ways_to_draw(torch).items():
        wrapped, plain = batch_invariant(draw), draw(weights)
        together = wrapped(weights, seeds=SEEDS)
        alone = [wrapped(row[None], seeds=[seed]) for row, seed in zip(weights, SEEDS)]
        assert together.equal(torch.cat(alone)), name
        assert (together.shape, together.dtype) == (plain.shape, plain.dtype), name


def test_draws_that_would_follow_the_batch_are_named(torch):
    weights = torch.ones(4, 6)
    with refuses(r"randn_like.*Give each request a seed"):
        batch_invariant(torch.randn_like)(weights)
    with refuses("randperm"):
        batch_invariant(lambda x: x[:, torch.randperm(6)])(weights, seeds=range(4))
    with warns("one generator"):
        batch_invariant(lambda x: x.multinomial(1, generator=torch.Generator()))(weights)
    with pytest.raises(RuntimeError, match="probability"), request_seeds([1]):
        torch.multinomial(-weights, 1)


def test_bad_seeds(torch):
    weights, sample = torch.ones(4, 6), batch_invariant(lambda x: x.multinomial(1))
    for seeds in 7, [], "1234", b"1234", {1, 2, 3, 4}, [1.5] * 4, [None] * 4, [True] * 4:
        with refuses("seeds must be a list of integers"):
            sample(weights, seeds=seeds)
    for seeds in [1], [1, 2], range(8):
        with refuses("but the batch has 4 rows"):
            sample(weights, seeds=seeds)
    with refuses("3 seeds, but multinomial draws for 4 rows"), request_seeds([1, 2, 3]):
        weights.multinomial(1)
    with refuses("leave out tile="):
        batch_invariant(torch.nn.Identity(), tile=8)(weights, seeds=range(4))
    assert sample(weights, seeds=torch.arange(4)).equal(sample(weights, seeds=range(4)))
    assert batch_invariant(lambda x, seeds: seeds)(weights, seeds="its own") == "its own"
