"""The digests of PyTorch's tensors and generators, in main memory and as a GPU makes them."""

import contextlib
import random

import numpy as np
import pytest
from support import needs
from support.receipts import recorded_steps
from xxhash import xxh3_64_intdigest

from detsdk._receipt.digests import of_arrays

pytestmark = needs("torch")
with contextlib.suppress(ImportError):
    import torch

    from detsdk._libraries.torch import device_digests, readings
    from detsdk._libraries.torch.generators import Instance


def read(tensors):
    with readings.unobserved():
        readings.finish([reading := readings.Reading(tensors, with_norm=True)])
    return reading


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """The CPU takes the place of a GPU, whose operations give the same integers."""
    if request.param == "cpu":
        monkeypatch.setattr(readings, "is_on_device", lambda tensor: True)
    monkeypatch.setattr(device_digests, "CHUNK_BYTES", 4 * device_digests.ROW_BYTES)
    return request.param


def assorted():
    source = torch.Generator().manual_seed(0)
    floats = torch.randn(3, 5, 70, 40, generator=source)
    return [
        floats,
        floats.contiguous(memory_format=torch.channels_last),
        floats[1, :, ::2, 3],
        floats[0, 0, 0, 0],
        floats[:0],
        floats[0, 0, 0, :3].bfloat16(),
        floats.double(),
        torch.complex(floats[0], floats[1]).conj(),
        floats[0, 0, 0, :5] > 0,
        torch.arange(7).expand(2, 7),
    ]


def bytes_of(tensor):
    return tensor.resolve_conj().reshape(-1).clone().view(torch.uint8).numpy().tobytes()


def norm_of(tensors):
    inexact = [each for each in tensors if each.is_floating_point() or each.is_complex()]
    return sum(each.abs().double().square().sum().item() for each in inexact) ** 0.5


def test_in_main_memory_a_digest_is_that_of_the_bytes_in_c_order():
    tensors = assorted()
    assert list(of_arrays(tensors).values) == [
        xxh3_64_intdigest(bytes_of(each)) for each in tensors
    ]
    assert read(tensors).norm == pytest.approx(norm_of(tensors), rel=1e-5)
    assert not of_arrays(tensors).is_on_device


def test_the_number_of_threads_changes_neither_digests_nor_norm(monkeypatch):
    tensors = [torch.randn(size) for size in (1 << 21, 9, 1 << 20, 3 << 19)]
    results = []
    for count in 1, 3:
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        results.append(((reading := read(tensors)).digests, reading.norm))
    assert results[0] == results[1]
    assert results[0][0] == [xxh3_64_intdigest(bytes_of(each)) for each in tensors]


def test_a_tensor_without_values_is_not_read():
    freed = torch.ones(100)[50:]
    freed.untyped_storage().resize_(0)
    assert len({*read([freed, torch.ones(3, device="meta")]).digests}) == 1


def as_a_device_would(data):
    """The same function in Python's integers."""
    keys = device_digests._keys(torch.device("cpu")).numpy().astype(object)
    words = np.frombuffer(data + bytes(-len(data) % device_digests.ROW_BYTES), np.int32)
    sums = words.astype(object).reshape(-1, len(keys)).dot(keys) % 2**64
    return xxh3_64_intdigest(np.array(sums, np.uint64).tobytes(), len(data))


def test_on_a_device_a_digest_depends_on_its_own_bytes_alone(device):
    tensors = assorted()
    reading = read([each.to(device) for each in tensors])
    assert reading.digests == [as_a_device_would(bytes_of(each)) for each in tensors]
    assert reading.digests == [read([each.to(device)]).digests[0] for each in tensors]
    assert reading.norm == pytest.approx(norm_of(tensors), rel=1e-5)
    assert reading.is_on_device


def test_on_a_device_no_small_change_goes_unseen(device):
    source, row = random.Random(0), device_digests.ROW_BYTES // 4
    words = torch.randn(5 * row + 3).view(torch.int32)
    variants = [words, words.roll(row), words.flip(0), *(torch.zeros(n) for n in range(4))]
    for number in range(200):
        variants.append(changed := words.clone())
        first, second = source.sample(range(row) if number % 2 else range(len(words)), 2)
        if number % 4 < 2:
            changed[[first, second]] ^= -(1 << 31)  # two signs, which a plain sum would cancel
        else:
            changed[[first, second]] = changed[[second, first]]
        variants.append(changed := words.clone())
        changed[first] ^= 1 << number % 31
    assert len({*read([each.to(device) for each in variants]).digests}) == len(
        {*map(bytes_of, variants)}
    )


def test_a_step_waits_for_its_device_once(device, monkeypatch):
    waits = []

    def counting(name):
        original = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda own: waits.append(name) or original(own))

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)).to(device)
    model.table = torch.nn.Parameter(torch.ones(1 << 15, device=device), requires_grad=False)
    for name in "cpu", "item", "tolist", "numpy", "__float__", "__bool__":
        counting(name)
    with recorded_steps() as records:
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            waits.clear()
            for x in torch.randn(2, 8, 4, device=device):
                (loss := torch.nn.functional.mse_loss(model(x), x.flip(0))).backward()
            optimizer.step()
    assert waits == ["cpu"]
    assert all(
        text.endswith("device") for part, text in records[1].parts.items() if part != "random"
    )
    assert records[1].numbers["loss"] > loss.item() > 0


@pytest.mark.parametrize("library", ["python", "numpy"])
def test_a_normal_number_in_store_is_part_of_a_generators_state(library):
    from detsdk._libraries import by_name

    generator = random.Random(1) if library == "python" else np.random.RandomState(1)
    handle = by_name()[library].generators.as_managed(generator, "own")
    draw = generator.gauss if library == "python" else generator.normal
    start, seen = handle.get_state(), [handle.state_digest()]
    for _ in range(3):
        draw(0, 1)
        seen.append(handle.state_digest())
    handle.set_state(start)
    assert len({*seen}) == 4
    assert handle.state_digest() == seen[0]


def test_a_generators_digest_follows_its_stream_and_not_its_padding():
    generator = torch.Generator().manual_seed(1)
    seen = [Instance("own", generator).state_digest()]
    for dtype in torch.float32, torch.float32, torch.float64, torch.float64:
        torch.randn(1, dtype=dtype, generator=generator)  # every other one was in store
        seen.append(Instance("own", generator).state_digest())
    assert len({*seen}) == len(seen)
    state = generator.get_state()
    state[5044:5048] = state[5053:] = 255
    assert Instance("own", torch.Generator().set_state(state)).state_digest() == seen[-1]
