"""Random numbers: from each request's own seed, where there is one.

Stored results depend on the numbers. docs/reference/formats.md has the scheme.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from xxhash import xxh3_64_hexdigest

from detsdk._libraries.torch.invariant.tensors import refusal
from detsdk._python.modules import loaded
from detsdk._random import lock_state, requests
from detsdk._random.keys import Key
from detsdk.errors import Message

torch = loaded("torch")
_GIVE_SEEDS = "Give each request a seed, with seeds=[...] or `with detsdk.request_seeds([...])`."
_ONE_GENERATOR = Message(
    "What one generator gives a row depends on the rows before it. Pass no generator. "
    f"{_GIVE_SEEDS}",
    code="shared-sampling",
)
#: These draw each value by itself, so each row can have a generator of its own.
_BY_ROWS = frozenset(
    (
        *("rand", "rand_like", "randn", "randn_like", "randint", "randint_like"),
        *("normal", "bernoulli", "poisson", "_standard_gamma", "uniform_", "normal_"),
        *("exponential_", "bernoulli_", "random_", "log_normal_", "cauchy_", "geometric_"),
    )
)


def draw(operator: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of an operator that takes random numbers."""
    seeds, call = requests.request_seeds.get(), requests.model_call.get()
    if seeds is None and call is None and name != "multinomial":
        return operator(*args, **kwargs)
    shape, has_generator = _shape_of(args), kwargs.get("generator") is not None
    if not (shape or has_generator):  # one number, as for dropping a layer or seeding a loader
        return _shared(operator, name, args, kwargs)
    takes_rows = call is not None and call.takes_rows
    if 0 in shape or (name.endswith("_") and _is_weight(args[0])):
        pass
    elif has_generator:
        if takes_rows and len(shape) > 1 and shape[0] > 1:
            lock_state.warn_or_raise(_ONE_GENERATOR)
    elif seeds is not None and name in _BY_ROWS:
        return _written(_by_rows(seeds, name, shape, args, kwargs), name, args, kwargs)
    elif name == "multinomial" and (call is not None or len(shape) > 1):
        return _written(_sampled(seeds, *args), name, args, kwargs)
    elif seeds is not None or (takes_rows and shape != (1,)):
        why = ", since its random numbers go to the rows in turn"
        raise refusal(operator, why, *([_GIVE_SEEDS] if name in _BY_ROWS else []))
    _note_unrepeatable()
    return operator(*args, **kwargs)


def _shape_of(args: Any) -> tuple[int, ...]:
    if tensors := _tensors(args):
        return tuple(torch.broadcast_tensors(*tensors)[0].shape)
    return tuple(next((each for each in args if isinstance(each, (list, tuple))), args[:1]))


def _is_weight(tensor: Any) -> bool:
    """A model may be made at its first call."""
    return isinstance(tensor, torch.nn.Parameter) or bool(tensor.is_meta)


def _tensors(args: Any) -> list[Any]:
    return [each for each in args if isinstance(each, torch.Tensor)]


def _note_unrepeatable() -> None:
    if shared := requests.shared_draws.get():
        shared.has_others = True


def _written(result: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if name.endswith("_"):
        return args[0].copy_(result)
    return kwargs["out"].resize_(result.shape).copy_(result) if "out" in kwargs else result


def _shared(operator: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if (shared := requests.shared_draws.get()) is None:
        return operator(*args, **kwargs)
    if shared.taken == len(shared.numbers):
        shared.numbers.append(operator(*args, **kwargs).clone())
    shared.taken += 1
    return _written(shared.numbers[shared.taken - 1].clone(), name, args, kwargs)


def _by_rows(
    seeds: requests.RequestSeeds, name: str, shape: tuple[int, ...], args: Any, kwargs: Any
) -> Any:
    """What the operator draws for each row alone, on a CPU, from a generator of that row's."""
    like = next(iter(_tensors((*args, kwargs.get("out")))), None)
    device = kwargs.get("device") or ("cpu" if like is None else like.device)
    dtype = kwargs.get("dtype") or (None if like is None else like.dtype)
    keys = seeds.next_keys(shape[0], name)
    if name.endswith("_like"):
        name, args = name.removesuffix("_like"), (*args[1:], shape)
    options = {} if _tensors(args) or dtype is None else {"dtype": dtype}

    def part(value: Any, row: int) -> Any:
        if isinstance(value, torch.Tensor):
            return value.expand(shape)[row].cpu().clone(memory_format=torch.contiguous_format)
        return list(shape[1:]) if isinstance(value, (list, tuple)) else value

    def own(row: int, key: Key) -> Any:
        generator = torch.Generator().manual_seed(key.seed128("torch") >> 64)
        parts = (part(each, row) for each in args)
        return getattr(torch.ops.aten, name)(*parts, generator=generator, **options)

    return torch.stack([own(*each) for each in enumerate(keys)]).to(device)


def _keys_by_contents(rows: Any) -> list[Key]:
    """Keys for rows without seeds, from one number of torch's and from each row's own weights.

    The weights are invariant, so the keys are. Equal rows are counted, to get samples of their own.
    """
    _note_unrepeatable()
    number = int(_shared(torch.randint, "randint", (2**62, ()), {"device": "cpu"}))
    seen, keys = Counter[str](), []
    for digest in map(xxh3_64_hexdigest, rows.contiguous().numpy()):
        keys.append(Key.of("sample", number, digest, number=seen[digest]))
        seen[digest] += 1
    return keys


def _sampled(
    seeds: requests.RequestSeeds | None, weights: Any, count: int, replacement: bool = False
) -> Any:
    """Each row's samples, by where a uniform number falls among its running sums."""
    rows = torch.atleast_2d(weights).detach().to("cpu", torch.float64)
    sums = rows.cumsum(-1)
    totals = sums[..., -1:]
    is_valid = weights.is_floating_point() and rows.dim() == 2 and count > 0 and rows.min() >= 0
    if not (is_valid and ((totals > 0) & totals.isfinite()).all()) or (
        count > rows.shape[1] and not replacement
    ):
        return torch.multinomial(weights.cpu(), count, replacement)  # for its error
    keys = seeds.next_keys(len(rows), "multinomial") if seeds else _keys_by_contents(rows)
    uniform = rows.new_tensor([[_uniform(key, n) for n in range(count)] for key in keys])
    if replacement or count == 1:
        samples = torch.searchsorted(sums, uniform * totals, right=True)
    else:
        samples = _without_replacement(rows, uniform)
    return samples.view(*weights.shape[:-1], count).to(weights.device)


def _uniform(key: Key, sample: int) -> float:
    return (key.seed128(f"sample {sample}") >> 76) * 2.0**-52


def _without_replacement(rows: Any, uniform: Any) -> Any:
    samples, is_taken = [], torch.zeros_like(rows, dtype=torch.bool)
    for column in uniform.split(1, 1):
        left = rows.masked_fill(is_taken, 0)
        # As in torch, what has no weight is taken once nothing else is left.
        sums = torch.where(left.any(1, keepdim=True), left, ~is_taken).cumsum(1)
        samples.append(torch.searchsorted(sums, column * sums[:, -1:], right=True))
        is_taken.scatter_(1, samples[-1], True)
    return torch.cat(samples, 1)
