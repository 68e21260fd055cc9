"""fast_forward()."""

from __future__ import annotations

from detsdk._libraries import loaded_libraries
from detsdk._python.objects import type_name
from detsdk.errors import UsageTypeError


def fast_forward(loader: object, batches: int | None = None) -> int:
    """Have a DataLoader go on from where the restored snapshot was taken.

    Its next pass leaves out the batches that the stopped run has had, without loading them, and
    gives the rest as that run would have got them. Call it after `restore()` and before the loop.
    In any other epoch, and in a run that was not restored, it does nothing and returns 0.

    Args:
        loader: A `torch.utils.data.DataLoader`, or a `tf.data.Dataset`, which does load them.
        batches: Your own count of those batches, such as `step % len(loader)`, which is checked.
            With 0, a snapshot of an epoch's last batch is followed by a new pass. Without it, that
            is followed by the rest of its own pass, which is empty.

    Returns:
        The number of batches left out, which is the index of the next one.

    Raises:
        DetsdkError: If `batches` is not what the snapshot says.
    """
    if batches is not None and (isinstance(batches, bool) or not hasattr(batches, "__index__")):
        raise UsageTypeError(f"batches must be a count, not {batches!r}.", code="bad-option")
    for library in loaded_libraries():
        if (count := library.generators.fast_forward(loader, batches)) is not None:
            return count
    raise UsageTypeError(
        f"fast_forward() takes a DataLoader or a tf.data.Dataset, not {type_name(loader)}. "
        "Pass the loader or the dataset itself.",
        code="bad-option",
    )
