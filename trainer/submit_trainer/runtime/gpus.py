"""NVIDIA GPUs, as the operating system and NVML show them."""

import contextlib
import os
from pathlib import Path
from typing import Any

from submit_trainer.runtime.environment import GPUS_REQUESTED
from submit_trainer.runtime.errors import TrainerError


def attached(root: Path = Path("/")) -> bool:
    """Whether this process has been given a GPU, usable or not."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # WSL has one device for a GPU of any make.
    return any((root / "dev").glob("nvidia[0-9]*")) or ((root / "dev/dxg").exists() and bool(handles()))


def text(value: str | bytes) -> str:
    """A name from NVML. A user's requirements may bring old bindings, such as nvidia-ml-py3, which give bytes."""
    return value.decode() if isinstance(value, bytes) else value


def uuid(handle: Any) -> str:
    import pynvml

    return text(pynvml.nvmlDeviceGetUUID(handle))


def _permitted() -> list[Any]:
    """The GPUs that this process may open. NVML counts the others too; CUDA does not."""
    import pynvml

    found = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        with contextlib.suppress(pynvml.NVMLError):
            found.append(pynvml.nvmlDeviceGetHandleByIndex(index))
    return found


def _named(found: list[Any], visible: str) -> list[Any]:
    """The GPUs that CUDA_VISIBLE_DEVICES names, by index or the start of a UUID. CUDA stops at a wrong name."""
    chosen: dict[int, Any] = {}
    for name in map(str.strip, visible.split(",")):
        matches = [
            index
            for index, handle in enumerate(found)
            if name == str(index) or (name.startswith("GPU-") and uuid(handle).startswith(name))
        ]
        if len(matches) != 1:
            break
        chosen[matches[0]] = found[matches[0]]
    return list(chosen.values())


def handles(visible: str | None = None) -> list[Any]:
    """NVML's handle for each visible GPU; none when there is no driver."""
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") if visible is None else visible
        return _permitted() if visible is None else _named(_permitted(), visible)
    return []


def _requested() -> bool:
    """Whether the job asked for GPUs. A value that is not a count asks for none."""
    count = os.environ.get(GPUS_REQUESTED, "").strip()
    return count.isdecimal() and int(count) > 0


def wanted(compute_type: str) -> bool:
    """Whether to train on a GPU. One that is paid for and out of reach is an error, never a fallback."""
    if compute_type == "CPU":
        return False
    requested = _requested()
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
