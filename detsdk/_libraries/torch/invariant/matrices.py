"""Factoring matrices, and solving with them."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from detsdk._libraries.torch.invariant.tensors import Operation, are_alike
from detsdk._python.modules import loaded
from detsdk._python.wrappers import temporarily

torch = loaded("torch")
_OF_ONE_MATRIX = """
    cholesky cholesky_inverse geqrf linalg_cholesky_ex linalg_eig linalg_inv_ex linalg_lu
    linalg_lu_factor_ex linalg_matrix_exp linalg_qr _linalg_eigh _linalg_eigvals _linalg_svd
"""


def _one_by_one(operator: Any, x: Any, *args: Any, count: Any = None, **kwargs: Any) -> Any:
    """LAPACK's first `count` results, for an aligned copy of each matrix, on one thread."""
    if x.is_complex():  # under a mode, their kernels can overlook a lazy conjugate
        return NotImplemented
    plain = operator(x, *args, **kwargs)
    targets = (plain if isinstance(plain, tuple) else (plain,))[:count]
    with temporarily(torch.get_num_threads, torch.set_num_threads, 1):
        for place in itertools.product(*map(range, x.shape[:-2])):
            matrix = x[place].to("cpu", copy=True, memory_format=torch.contiguous_format)
            own = operator(matrix, *args, **kwargs)
            for target, values in zip(targets, own if isinstance(own, tuple) else (own,)):
                if target.numel():
                    target[place].copy_(values)
    return plain


def _pseudo_inverse(operator: Any, x: Any, **options: Any) -> Any:
    """Its tolerances arrive as tensors, which could have a value for each matrix."""
    is_shared = not any(isinstance(e, torch.Tensor) and e.dim() for e in options.values())
    return _one_by_one(operator, x, **options) if is_shared else NotImplemented


def _substituted(matrix: Any, right: Any, is_upper: bool, is_unit: bool = False) -> Any:
    """The solution of a triangular system in doubles, by steps that round each element once."""
    axes = torch.broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    result, matrix = right.expand(*axes, -1, -1).to(torch.float64, copy=True), matrix.double()
    for row in range(matrix.shape[-1])[:: -1 if is_upper else 1]:
        own, rest = slice(row, row + 1), slice(row) if is_upper else slice(row + 1, None)
        if not is_unit:
            result[..., own, :].div_(matrix[..., own, own])
        result[..., rest, :].sub_(matrix[..., rest, own] * result[..., own, :])
    return result


def _solve_triangular(matrix: Any, right: Any, *, upper: bool, **options: bool) -> Any:
    if not are_alike(matrix, right):
        return NotImplemented
    plain = torch.linalg.solve_triangular(matrix, right, upper=upper, **options)
    is_unit = options.get("unitriangular", False)
    if options.get("left", True):
        return plain.copy_(_substituted(matrix, right, upper, is_unit))
    return plain.copy_(_substituted(matrix.mT, right.mT, not upper, is_unit).mT)


def _solve_factored(right: Any, factor: Any, upper: bool = False) -> Any:
    if not are_alike(factor, right):
        return NotImplemented
    plain, lower = torch.cholesky_solve(right, factor, upper), factor.mT if upper else factor
    return plain.copy_(_substituted(lower.mT, _substituted(lower, right, False), True))


def _solve(operator: Any, matrix: Any, right: Any, **options: bool) -> Any:
    if not are_alike(matrix, right):
        return NotImplemented
    plain = operator(matrix, right, **options)
    target = plain[0]
    if right.dim() == 1 or right.shape == matrix.shape[:-1]:  # vectors
        right, target = right[..., None], target[..., None]
    if not options.get("left", True):
        matrix, right, target = matrix.mT, right.mT, target.mT
    order, lower, upper = _one_by_one(torch.ops.aten.linalg_lu.default, matrix.double())
    rows = order.argmax(-2)[..., None].expand(target.shape)
    halfway = _substituted(lower, right.expand(target.shape).gather(-2, rows), False, True)
    target.copy_(_substituted(upper, halfway, True))
    return plain


OPERATIONS: dict[str, Operation] = {
    "linalg_solve_triangular": _solve_triangular,
    "cholesky_solve": _solve_factored,
}
#: These also take the operator. The results that are left as they are serve only its gradient.
RUNNERS: dict[str, Operation] = {
    **dict.fromkeys(_OF_ONE_MATRIX.split(), _one_by_one),
    "_linalg_det": functools.partial(_one_by_one, count=1),
    "_linalg_slogdet": functools.partial(_one_by_one, count=2),
    "linalg_pinv": _pseudo_inverse,
    "_linalg_solve_ex": _solve,
}
