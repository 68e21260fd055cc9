"""What torch has read of the variables for GPUs, and TunableOp."""

from __future__ import annotations

from detsdk._contracts.controls import Control, ControlStatus
from detsdk._python.modules import LazyModule

torch = LazyModule("torch")


def _has_communicator() -> bool:
    """Whether NCCL has chosen its algorithms, which it does at the first collective operation."""
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized()):
        return False
    groups = distributed.distributed_c10d._world.pg_map
    with_nccl = [each for each in groups if "nccl" in distributed.get_backend_config(each)]
    backends = (each._get_backend(torch.device("cuda")) for each in with_nccl)
    # Older releases cannot be asked, and make none before CUDA has started.
    return any(getattr(each, "_is_initialized", torch.cuda.is_initialized)() for each in backends)


HAS_READ = {
    "CUBLAS_WORKSPACE_CONFIG": lambda: bool(torch.cuda.is_initialized()),
    "NCCL_ALGO": _has_communicator,
}


def cublas_status(status: ControlStatus) -> ControlStatus:
    """Since 2.10, torch relies on the workspace that it gives cuBLAS for each stream."""
    release = tuple(map(int, torch.__version__.split(".")[:2]))
    if status.state == "too-late" and (release >= (2, 10) or torch.version.hip):
        return ControlStatus("skipped", status.value, "this torch repeats without it")
    return status


class TunableOp(Control):
    """The tuner of matrix products. Only a user turns it on, so it is reported and not changed."""

    def apply(self) -> None:
        return None

    def read(self) -> ControlStatus:
        if not hasattr(torch._C, "_cuda_tunableop_is_enabled"):
            return ControlStatus("skipped", "", "this torch has none")
        if not torch._C._cuda_tunableop_is_enabled():
            return ControlStatus("applied", "off")
        if not torch._C._cuda_tunableop_tuning_is_enabled():
            return ControlStatus("applied", "stored choices")
        fix = (
            "it times kernels, so each run may choose others; once its file is written, set "
            f"PYTORCH_TUNABLEOP_TUNING=0, or pass skip=[{self.name!r}]"
        )
        return ControlStatus("drifted", "tuning", fix)
