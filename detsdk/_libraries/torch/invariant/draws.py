"""Random numbers: from each request's own seed, where there is one."""

from __future__ import annotations

from typing import Any

from detsdk._libraries.torch.invariant.tensors import refusal
from detsdk._python.modules import loaded
from detsdk._random import lock_state, requests
from detsdk._random.keys import Key
from detsdk.errors import Message

torch = loaded("torch")
_GIVE_SEEDS = "Give each request a seed, with seeds=[...] or `with detsdk.request_seeds([...])`."
_UNSEEDED = Message(
    f"Tokens that are sampled from one generator depend on the other rows. {_GIVE_SEEDS}",
    code="shared-sampling",
)
#: The method that fills a tensor as each of these does.
_FILLERS = {
    **dict.fromkeys(("rand", "rand_like"), "uniform_"),
    **dict.fromkeys(("randn", "randn_like"), "normal_"),
    **{name: name for name in ("uniform_", "normal_", "exponential_")},
}


def draw(operator: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of an operator that takes random numbers."""
    seeds, call = requests.request_seeds.get(), requests.model_call.get()
    shape = args[0].shape if isinstance(args[0], torch.Tensor) else _size_among(args)
    is_shared = not shape or shape in ((1,), [1])  # one number, as for dropping a layer
    if call is not None and not is_shared:
        call.has_drawn = True
    if is_shared or kwargs.get("generator") is not None:
        return operator(*args, **kwargs)
    if name == "multinomial":
        if seeds is not None:
            return _sampled(seeds, *args)
        if len(shape) > 1 and shape[0] > 1:
            lock_state.warn_or_raise(_UNSEEDED)
    elif seeds is not None and name in _FILLERS:
        return _filled(seeds, operator, name, args, kwargs)
    elif seeds is not None or call is not None:
        why = ", since its random numbers go to the rows in turn"
        raise refusal(operator, why, *([_GIVE_SEEDS] if name in _FILLERS else []))
    return operator(*args, **kwargs)


def _size_among(args: Any) -> Any:
    return next((each for each in args if isinstance(each, (list, tuple))), args[:1])


def _filled(seeds: requests.RequestSeeds, operator: Any, name: str, args: Any, kwargs: Any) -> Any:
    options = {key: value for key, value in kwargs.items() if key != "generator"}
    if name.endswith("_"):
        result, parameters = args[0], args[1:]
    else:
        make = torch.empty_like if name.endswith("_like") else torch.empty
        result, parameters = make(args[0], **options), ()
    for row, key in zip(result, seeds.next_keys(len(result), str(operator))):
        generator = torch.Generator().manual_seed(key.seed128("torch") >> 64)
        own = torch.empty(row.shape, dtype=row.dtype, device="cpu")
        row.copy_(getattr(own, _FILLERS[name])(*parameters, generator=generator))
    return result


def _sampled(
    seeds: requests.RequestSeeds, weights: Any, count: int, replacement: bool = False
) -> Any:
    """Each row's samples, by where a uniform number falls among its running sums."""
    rows = torch.atleast_2d(weights).to("cpu", torch.float64, copy=True)
    sums = rows.cumsum(-1)
    is_valid = rows.dim() == 2 and count > 0 and (rows >= 0).all() and sums.isfinite().all()
    if not (is_valid and ((rows > 0).sum(1) >= (1 if replacement else count)).all()):
        torch.multinomial(rows, count, replacement, generator=torch.Generator())  # for its error
    keys = seeds.next_keys(len(rows), "multinomial")
    uniform = rows.new_tensor([[_uniform(key, n) for n in range(count)] for key in keys])
    if replacement or count == 1:
        samples = torch.searchsorted(sums, uniform * sums[:, -1:], right=True)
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
