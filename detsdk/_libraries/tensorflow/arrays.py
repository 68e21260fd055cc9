"""TensorFlow's arrays: reading, saving and slicing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from detsdk._contracts.arrays import Arrays, Memory, Saved, Unpacked
from detsdk._libraries.numpy.arrays import memory_of
from detsdk._python.modules import loaded

if TYPE_CHECKING:
    from detsdk._contracts.steps import Digests

tf = loaded("tensorflow")


def has_values(value: Any) -> bool:
    """Whether it is something other than a handle."""
    return getattr(value, "dtype", None) not in (tf.resource, tf.variant)


class TensorFlowArrays(Arrays):
    """The arrays of TensorFlow."""

    def unpack(self, value: Any) -> Unpacked | None:
        if isinstance(value, (tf.SparseTensor, tf.IndexedSlices)):
            return {name: getattr(value, name) for name in ("dense_shape", "indices", "values")}
        if isinstance(value, tf.RaggedTensor):
            return {"row_splits": value.row_splits, "values": value.values}
        if not isinstance(value, (tf.Tensor, tf.Variable)):
            return None
        if tf.is_symbolic_tensor(value) or not has_values(value):
            raise TypeError("a symbolic, resource or variant tensor holds no values")
        return {"": value.numpy()}

    def can_save(self, value: object) -> bool:
        return isinstance(value, (tf.Tensor, tf.Variable, tf.SparseTensor, tf.RaggedTensor))

    def save_value(self, value: Any) -> Saved:
        if not isinstance(value, tf.Variable):
            return Saved()
        return Saved.through_numpy(lambda: loaded("numpy").asarray(value.numpy()), value.assign)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, tf.Tensor)

    def digest_arrays(self, arrays: Sequence[Any]) -> Digests:
        from detsdk._libraries.tensorflow import digests

        return digests.digests_of(arrays)

    def take(self, array: Any, rows: Sequence[int], axis: int) -> Any:
        return tf.gather(array, list(rows), axis=axis)

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        return tf.concat(list(arrays), axis)

    def widened(self, array: Any) -> Any:
        return tf.cast(array, tf.float64) if array.dtype.is_floating else array

    def memory_of(self, value: Any, *, may_recall: bool = False) -> Memory | None:
        if not issubclass(type(value), (tf.Tensor, tf.Variable)):
            return None
        if not tf.executing_eagerly() or tf.is_symbolic_tensor(value) or not has_values(value):
            raise TypeError("it holds no values here")
        memory = memory_of(loaded("numpy").asarray(value.numpy()))
        return memory and memory.owned_by(value)
