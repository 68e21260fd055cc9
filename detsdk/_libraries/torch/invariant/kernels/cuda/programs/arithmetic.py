"""What the programs share: exponentials, and sums whose order is fixed or has no effect."""

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))
#: The unit of a fixed-point number's higher limb. The lower one has its square.
LIMB = tl.constexpr(2.0**30)


@triton.jit
def exp(x):
    """For x up to 0. `tl.exp` would lose a bit for each doubling of x."""
    x = tl.where(x < -128.0, -128.0, x)
    power = x * 1.4426950216293335
    rest = tl.fma(x, 1.925963033500011e-08, tl.fma(x, 1.4426950216293335, -power))
    rough = tl.exp2(power)
    return tl.fma(rough, rest * 0.6931471805599453, rough)


@triton.jit
def limbs(x):
    """Values of less than 2 in size, as two integers. Sums of those have no order."""
    scaled = x * LIMB
    high = scaled.to(tl.int32)
    low = ((scaled - high.to(tl.float32)) * LIMB).to(tl.int32)
    return high.to(tl.int64), low.to(tl.int64)


@triton.jit
def total_of(high, low):
    """The rows' sums of limbs, as doubles."""
    return (tl.sum(high, 1).to(tl.float64) + tl.sum(low, 1).to(tl.float64) / LIMB) / LIMB


@triton.jit
def no_sums(rows: tl.constexpr, columns: tl.constexpr, method: tl.constexpr):
    """What `add_product` starts from."""
    return tl.zeros((rows, columns), tl.float64 if method == "doubles" else tl.float32)


@triton.jit
def opaque(x):
    """The same values, behind a reduction that changes nothing.

    Triton lays out a product's terms by the narrowest type that they came from, which fails for
    doubles. It does not look behind a reduction.
    """
    return tl.sum(x[:, :, None], 2)


@triton.jit
def add_product(total, left, right, method: tl.constexpr):
    """`total + left @ right`.

    "chain" and "doubles" add one term after the other, so zeros change nothing. The others use
    tensor cores, which add groups of terms, so a term's place counts.
    """
    if method == "chain":
        total = tl.dot(left.to(tl.float32), right.to(tl.float32), total, input_precision="ieee")
    elif method == "doubles":
        left, right = left.to(tl.float64), right.to(tl.float64)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=tl.float64)
    elif method == "halves":
        total = tl.dot(left, right, total)
    else:
        total = tl.dot(left, right, total, input_precision=method)
    return total
