"""Fixtures of the tests of batch invariance."""

import pytest


@pytest.fixture
def torch(monkeypatch):
    """The library, seeded for this test alone, with no warning used up."""
    import torch

    monkeypatch.setattr("detsdk._random.lock_state.already_warned", set())
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield torch
