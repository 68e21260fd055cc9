"""The operations that need no change, by their names in Python and in ATen.

They move values, compare them, or round each result once, as IEEE 754 lays down.
"""

from __future__ import annotations

_ARITHMETIC = """
    abs absolute add ceil clamp clamp_max clamp_min clip copysign div divide floor fmax fmin frac
    hardshrink hardtanh maximum minimum mul multiply nan_to_num neg negative nextafter positive
    leaky_relu prelu _prelu_kernel
    reciprocal relu relu6 rsub sgn sign square sub subtract threshold true_divide trunc
    bitwise_and bitwise_not bitwise_or bitwise_xor and or xor invert pos truediv
    iadd isub imul idiv itruediv iand ior radd rmul rdiv rtruediv ror
"""
#: torch sends every element of these through one vector function. The kernels' test checks that.
_VECTOR_FUNCTIONS = "cos erf exp log sin sqrt tanh"
_COMPARING = """
    all allclose amax amin aminmax any argmax argmin argwhere bucketize count_nonzero cummax cummin
    eq equal ge greater gt isclose isfinite isin isinf isnan isneginf isposinf kthvalue le less
    logical_and logical_not logical_or logical_xor lt max median min mode nanmedian ne nonzero
    nonzero_static searchsorted signbit unique unique_consecutive unique_dim _unique _unique2
    max_pool1d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices
    fractional_max_pool2d fractional_max_pool3d
    mkldnn_max_pool2d adaptive_max_pool2d adaptive_max_pool3d _is_all_true _is_any_true
"""
_MOVING = """
    as_strided as_tensor bfloat16 bool broadcast_tensors broadcast_to cat channel_shuffle chunk
    clone concat concatenate constant_pad_nd contiguous copy cpu cuda detach diag_embed diagonal
    diagonal_scatter double embedding expand expand_as fill flatten flip float gather getitem half
    im2col index index_fill index_select int long masked_fill masked_scatter
    masked_select movedim narrow one_hot pad permute pixel_shuffle pixel_unshuffle
    reflection_pad1d reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d
    replication_pad2d replication_pad3d reshape reshape_as resize roll select select_scatter set
    setitem slice_scatter split split_with_sizes squeeze stack swapaxes t take take_along_dim tensor
    tile to transpose tril triu type type_as unbind unflatten unfold unsqueeze view view_as where
    zero _unsafe_index _unsafe_view unsafe_chunk unsafe_split unsafe_split_with_sizes
    _pack_padded_sequence _pin_memory pin_memory lift_fresh complex _copy_from _reshape _to
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d max_unpool2d max_unpool3d
    as_strided_scatter block_diag _to_dense _to_sparse _sparse_coo_tensor_with_dims_and_tensors
    _cudnn_rnn_flatten_weight lu_unpack
"""
_MAKING = """
    empty empty_like eye full full_like new_empty new_empty_strided new_full new_ones
    new_tensor new_zeros ones ones_like zeros zeros_like _new_zeros_with_same_feature_meta
"""
#: They exist only on a GPU, where all elements get the same code.
_CELLS = "_thnn_fused_lstm_cell _thnn_fused_gru_cell"
#: With another mode in place, some of these would fail, or give another answer.
_ASKING = """
    array data_ptr deepcopy device dim dlpack element_size format get hash is_complex is_contiguous
    is_floating_point is_pinned is_same_size is_set_to item iter len ndimension numel numpy
    record_stream reduce_ex register_hook repr requires_grad retain_grad share_memory size storage
    storage_offset stride tolist untyped_storage _assert_async _assert_tensor_metadata
    _has_same_storage_numel
    _has_compatible_shallow_copy_type _local_scalar_dense _set_grad_enabled _parse_to
"""
_GROUPS = _ARITHMETIC, _VECTOR_FUNCTIONS, _COMPARING, _MOVING, _MAKING, _CELLS, _ASKING
_NAMES = frozenset(" ".join(_GROUPS).split())
#: With complex numbers these round more than once, and with mixed types they may.
FOR_SOME_TYPES = frozenset(
    f"""
    abs absolute div divide idiv imul itruediv mul multiply rdiv reciprocal rmul rtruediv sgn square
    true_divide truediv {_VECTOR_FUNCTIONS}
    """.split()
)
#: Keywords that bring a second rounding, or a write, into an exact operation.
INEXACT_KEYWORDS = "alpha", "rounding_mode", "max_norm"
#: Optimizers' operations, which act on weights and never on a batch.
_ON_LISTS = """
    abs add clamp copy clone div lerp max min mul neg norm pow reciprocal rsqrt sign sqrt sub zero
"""
_OF_OPTIMIZERS = (
    *(f"_foreach_{name}" for name in _ON_LISTS.split()),
    *("_fused_adam", "_fused_adagrad", "_fused_sgd", "_amp_"),
)


def base_name(name: str) -> str:
    """The name without what marks a special method, or a form that works in place."""
    return name.strip("_") if name.startswith("__") else name.removesuffix("_")


def is_exact(name: str) -> bool:
    """Whether torch's own operation of this name is invariant for real numbers."""
    return base_name(name).removesuffix("_copy") in _NAMES or name.startswith(_OF_OPTIMIZERS)
