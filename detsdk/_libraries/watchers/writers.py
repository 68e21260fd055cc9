"""The functions that write files from native code, where Python's audit events do not reach."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from detsdk._core.modules import loaded
from detsdk._core.patches import Patch

Action = Literal["overwrite", "append to", "delete", "move"]
Changes = Iterator[tuple[Action, Any]]
OnChange = Callable[[Action, str], None]


class Writer(NamedTuple):
    #: Below the module, with dots.
    function: str
    #: Called as the function is.
    changes: Callable[..., Changes]


def _at(position: int, keyword: str, action: Action = "overwrite") -> Callable[..., Changes]:
    def changes(*args: Any, **kwargs: Any) -> Changes:
        yield action, args[position] if position < len(args) else kwargs.get(keyword)

    return changes


def _hdf5(self: Any, name: Any = None, mode: Any = "r", *_: Any, **__: Any) -> Changes:
    if mode in ("w", "a", "r+"):
        yield "overwrite", name


def _gfile(path: Any, mode: bytes) -> Changes:
    yield "append to" if b"a" in mode else "overwrite", path


def _renaming(source: Any, target: Any, *_: Any) -> Changes:
    yield from (("move", source), ("overwrite", target))


def _checkpoint(
    self: Any, file_prefix: Any = None, checkpoint_number: Any = None, *_: Any, **__: Any
) -> Changes:
    yield from _index_of(file_prefix, checkpoint_number)


def _old_checkpoint(
    self: Any, sess: Any, save_path: Any, global_step: Any = None, *_: Any, **__: Any
) -> Changes:
    yield from _index_of(save_path, global_step if isinstance(global_step, int) else None)


def _index_of(prefix: Any, number: Any) -> Changes:
    if isinstance(prefix, (str, os.PathLike)):
        yield "overwrite", os.fspath(prefix) + ("" if number is None else f"-{number}") + ".index"


#: By the module whose import brings them.
WRITERS: dict[str, tuple[Writer, ...]] = {
    "torch.serialization": (Writer("save", _at(1, "f")),),
    "torch.jit": (
        Writer("save", _at(1, "f")),
        *(Writer(f"{kind}ScriptModule.save", _at(1, "f")) for kind in ("", "Recursive")),
    ),
    "torch.export": (Writer("save", _at(1, "f")),),
    "h5py": (Writer("File.__init__", _hdf5),),
    "safetensors": (Writer("serialize_file", _at(1, "filename")),),
    "tensorflow.python.lib.io._pywrap_file_io": (
        Writer("WritableFile", _gfile),
        Writer("DeleteFile", _at(0, "", "delete")),
        Writer("DeleteRecursively", _at(0, "", "delete")),
        Writer("CopyFile", _at(1, "")),
        Writer("RenameFile", _renaming),
    ),
    "tensorflow.python.checkpoint.checkpoint": (Writer("TrackableSaver.save", _checkpoint),),
    "tensorflow.python.training.saver": (Writer("Saver.save", _old_checkpoint),),
    "tensorflow.python.lib.io.tf_record": (Writer("TFRecordWriter.__init__", _at(1, "path")),),
    "mxnet.ndarray.utils": (Writer("save", _at(0, "fname")),),
    "mxnet.numpy_extension.utils": (Writer("save", _at(0, "file")),),
    "mxnet.symbol.symbol": (Writer("Symbol.save", _at(1, "fname")),),
    "polars": tuple(
        Writer(f"{owner}_{kind}", _at(1, keyword))
        for owner, keyword in (("DataFrame.write", "file"), ("LazyFrame.sink", "path"))
        for kind in ("csv", "parquet", "ipc", "ndjson")
    ),
    "cv2": (Writer("imwrite", _at(0, "filename")),),
}


def watch(module: str, writer: Writer, on_change: OnChange) -> None:
    def announcing(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original, updated=())
        def write(*args: Any, **kwargs: Any) -> Any:
            for action, path in writer.changes(*args, **kwargs):
                if isinstance(path, (str, bytes, os.PathLike)):
                    on_change(action, os.fsdecode(path))
            return original(*args, **kwargs)

        return write

    *owners, name = writer.function.split(".")
    owner = functools.reduce(getattr, owners, loaded(module))
    if owners or hasattr(owner, name):  # an old release may lack a function
        Patch(owner, name, announcing)
