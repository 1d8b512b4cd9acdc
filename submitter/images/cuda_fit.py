"""Whether the CUDA builds in an image can run on the job's GPU. It takes no GPU to tell."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from submit_trainer.building import cuda_wheels
from submitter import paths
from submitter.images.recipe import Recipe
from submitter.job import hardware
from submitter.listener import Listener

Facts = dict[str, Any]  # as `cuda_wheels` prints them
_OLDEST_FOR_CUDA_13 = 75  # and for cuDNN from 9.11
_USE_CUDA_12 = "Pin a CUDA 12 build, such as PyTorch's from its cu126 index."


def probe() -> list[str]:
    """The arguments for an image's python3."""
    return ["-c", Path(cuda_wheels.__file__).read_text()]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _cuda_major(name: str, version: str) -> int | None:
    if in_name := re.search(r"-cu(?:da)?(1\d)x?(-|$)", name):
        return int(in_name[1])
    if in_version := re.search(r"\+cu(1\d)\d", version):
        return int(in_version[1])
    return _numbers(version)[0] if name in ("nvidia-cuda-runtime", "nvidia-cublas") else None


def _has_code_for(architectures: str, capability: int) -> bool:
    """Machine code runs on later cards of its own generation, and PTX on any later card."""
    built = [(kind, int(number)) for kind, number in re.findall(r"(sm|compute)_(\d+)", architectures)]
    return any(
        number <= capability and (kind == "compute" or number // 10 == capability // 10) for kind, number in built
    )


def _without_cuda(facts: Facts) -> Iterator[str]:
    packages: dict[str, str] = facts["packages"]
    has_libraries = facts.get("has_toolkit") or any(name.startswith("nvidia-cu") for name in packages)
    if packages.get("torch", "").endswith("+cpu") or (facts.get("torch") and not facts["torch"][0]):
        yield f"PyTorch {packages['torch']} is a CPU build. Install a CUDA build."
    if "tensorflow-cpu" in packages or ("tensorflow" in packages and not has_libraries):
        yield "TensorFlow has no CUDA libraries. Require tensorflow[and-cuda], or set `image: tensorflow`."
    if "jax" in packages and not any(name.startswith("jax-cuda") for name in packages):
        yield "JAX has no CUDA plugin. Require jax[cuda12]."


def problems(facts: Facts, gpu: hardware.Gpu) -> list[str]:
    packages: dict[str, str] = facts["packages"]
    cuda, architectures = facts.get("torch") or (None, None)
    on_13 = sorted(name for name, version in packages.items() if (_cuda_major(name, version) or 0) >= 13)
    on_13 = ["torch"] if cuda and _numbers(cuda)[0] >= 13 else on_13
    new_cudnn = [name for name, version in packages.items() if "cudnn-cu" in name and _numbers(version) >= (9, 11)]
    found = list(_without_cuda(facts))
    if on_13 and gpu.capability < _OLDEST_FOR_CUDA_13:
        return [*found, f"{on_13[0]} is built for CUDA 13, which has dropped the {gpu.short}. {_USE_CUDA_12}"]
    if architectures and not _has_code_for(architectures, gpu.capability):
        found.append(f"PyTorch {packages['torch']} has code for {architectures}, but this card is sm_{gpu.capability}.")
    elif new_cudnn and gpu.capability < _OLDEST_FOR_CUDA_13:
        found.append(
            f"cuDNN dropped the {gpu.short} in 9.11, and this is {packages[new_cudnn[0]]}. Pin {new_cudnn[0]}<9.11."
        )
    if on_13 and gpu.short == "T4":
        found.append(
            f"{on_13[0]} is built for CUDA 13, and Vertex's T4 hosts were seen to serve only 12.2. {_USE_CUDA_12}"
        )
    return found


def _remembered(recipe: Recipe) -> Path:
    return paths.home() / "cuda-wheels" / f"{recipe.tag}.json"


def remember(recipe: Recipe, output: str) -> None:
    """Keeps what the probe printed, so that the warning comes again for an image that needs no build."""
    _, mark, facts = output.rpartition(cuda_wheels.MARK)
    with contextlib.suppress(OSError):
        if mark:
            _remembered(recipe).parent.mkdir(parents=True, exist_ok=True)
            _remembered(recipe).write_text(facts.partition("\n")[0])


def look_inside(client: Any, image: str, recipe: Recipe) -> None:
    import docker.errors

    if recipe.gpus and not _remembered(recipe).exists():
        with contextlib.suppress(docker.errors.DockerException, OSError):  # a Dockerfile's image may have no Python
            output = client.containers.run(image, probe(), entrypoint="python3", network_mode="none", remove=True)
            remember(recipe, output.decode(errors="replace"))


def warn(recipe: Recipe, listener: Listener) -> None:
    try:
        facts = json.loads(_remembered(recipe).read_text())
    except (OSError, ValueError):
        return
    for gpu in (hardware.GPUS[name] for name in recipe.gpus):
        for problem in problems(facts, gpu):
            listener.note(f"Warning: this image may not run on the {gpu.short}, or leave it idle: {problem}")
