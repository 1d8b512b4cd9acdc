"""NVIDIA GPUs, as the operating system and NVML show them."""

import contextlib
import os
from pathlib import Path
from typing import Any

from submit_trainer.environment import GPUS_REQUESTED
from submit_trainer.errors import TrainerError


def attached(root: Path = Path("/")) -> bool:
    """Whether this process has been given a GPU, usable or not."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # WSL has one device for a GPU of any make.
    return any((root / "dev").glob("nvidia[0-9]*")) or ((root / "dev/dxg").exists() and bool(handles()))


def handles() -> list[Any]:
    """NVML's handle for each visible GPU; none when there is no driver."""
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        found = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return found
        wanted = [name.strip() for name in visible.split(",") if name.strip()]
        return [
            handle
            for index, handle in enumerate(found)
            if str(index) in wanted or any(pynvml.nvmlDeviceGetUUID(handle).startswith(w) for w in wanted)
        ]
    return []


def wanted(compute_type: str) -> bool:
    """Whether to train on a GPU. One that is paid for and out of reach is an error, never a fallback."""
    if compute_type == "CPU":
        return False
    requested = os.environ.get(GPUS_REQUESTED, "0") != "0"
    if compute_type == "auto" and not requested and not attached():
        print("No GPU here: training on the CPU.")
        return False
    if handles():
        return True
    if attached():
        raise unusable("the NVIDIA driver library does not load. Is /usr/local/nvidia/lib64 on LD_LIBRARY_PATH?")
    asker = "the job requested a GPU" if requested else "--compute-type=GPU was given"
    raise unusable(f"{asker}, but no NVIDIA device is visible.")


def unusable(cause: str) -> TrainerError:
    return TrainerError(
        f"cannot use the GPU: {cause} Run `submit doctor`, or pass --compute-type=CPU to train without it."
    )
