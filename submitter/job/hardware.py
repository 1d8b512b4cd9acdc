"""Vertex's machines, GPUs and regions for training, as its documentation gave them in August 2026."""

import re
from dataclasses import dataclass

_CAPABILITIES = {
    "K80": 37, "P100": 60, "P4": 61, "V100": 70, "T4": 75, "A100": 80, "A100_80GB": 80, "L4": 89,
    "H100": 90, "H100_MEGA": 90, "H200": 90, "B200": 100, "GB200": 100, "RTX_PRO_6000": 120,
}  # fmt: skip
BY_POWER = (
    "K80", "P4", "P100", "T4", "L4", "V100", "A100", "A100_80GB", "RTX_PRO_6000", "H100", "H100_MEGA", "H200",
    "B200", "GB200",
)  # fmt: skip


@dataclass(frozen=True)
class Gpu:
    short: str
    regions: tuple[str, ...] = ()
    retired: str = ""  # the date
    ends: str = ""
    successor: str = ""
    runs_rapids: bool = True

    @property
    def capability(self) -> int:
        """CUDA's compute capability, as in sm_75."""
        return _CAPABILITIES[self.short]


def _regions(text: str) -> tuple[str, ...]:
    """'us: east1 west1' is us-east1 and us-west1."""
    groups = (group.split(":") for group in text.split(";"))
    return tuple(f"{area.strip()}-{name}" for area, names in groups for name in names.split())


T4, V100, P4, P100, K80 = (f"NVIDIA_TESLA_{name}" for name in ("T4", "V100", "P4", "P100", "K80"))
GPUS = {
    K80: Gpu("K80", retired="2024-05-01", successor=T4, runs_rapids=False),
    P100: Gpu("P100", retired="2026-09-15", successor=T4, runs_rapids=False),
    P4: Gpu(
        "P4",
        _regions(
            "asia: southeast1; australia: southeast1; europe: west4; northamerica: northeast1;us: central1 east4 west2"
        ),
        ends="2027-08-01",
        runs_rapids=False,
    ),
    T4: Gpu(
        "T4",
        _regions(
            "asia: east1 east2 northeast1 northeast3 south1 southeast1 southeast2; australia: southeast1;"
            "europe: central2 west1 west2 west3 west4; northamerica: northeast1; southamerica: east1;"
            "us: central1 east1 east4 west1 west2 west4"
        ),
        ends="2027-08-01",
    ),
    V100: Gpu("V100", _regions("asia: east1; europe: west4; us: central1 east1 west1")),
    "NVIDIA_L4": Gpu(
        "L4",
        _regions(
            "asia: northeast3 south1 southeast1; europe: west2 west4; me: central2; northamerica: northeast2;"
            "us: central1 east1 east4 west1"
        ),
    ),
    "NVIDIA_TESLA_A100": Gpu(
        "A100",
        _regions("asia: northeast3 southeast1; europe: west4; me: west1; us: central1 east1 west3 west4"),
    ),
    "NVIDIA_A100_80GB": Gpu("A100_80GB", _regions("asia: southeast1; europe: west4; us: central1 east4 east5")),
    "NVIDIA_H100_80GB": Gpu(
        "H100",
        _regions(
            "asia: northeast1 northeast3 south1 southeast1; europe: west3 west4; northamerica: northeast2;"
            "us: central1 east4 east5 west1 west4"
        ),
    ),
    "NVIDIA_H100_MEGA_80GB": Gpu(
        "H100_MEGA",
        _regions(
            "asia: east1 northeast1 southeast1; australia: southeast1; europe: north1 west1 west3 west4;"
            "us: central1 east4 east5 west1 west4"
        ),
    ),
    "NVIDIA_H200_141GB": Gpu(
        "H200", _regions("asia: south1 south2; europe: west1 west4; us: central1 east4 east5 south1 west1")
    ),
    "NVIDIA_B200": Gpu(
        "B200",
        _regions("asia: northeast1 southeast1; europe: west4; us: central1 east1 east4 south1 west2 west3"),
    ),
    "NVIDIA_GB200": Gpu("GB200", _regions("us: central1 east4")),
    "NVIDIA_RTX_PRO_6000": Gpu(
        "RTX_PRO_6000", _regions("asia: south2 southeast1; europe: west4; us: central1 east1 east4")
    ),
}
TPUS = ("TPU_V2", "TPU_V3", "TPU_V4_POD", "TPU_V5_LITEPOD")
REGIONS = {region for gpu in GPUS.values() for region in gpu.regions} | set(
    _regions(
        "africa: south1; asia: northeast2; australia: southeast2; europe: southwest1 west6 west8 west9 west12;"
        "me: central1; southamerica: west1"
    )
)
NOT_OFFERED = {
    "n1-standard-1": "n1-standard-4",
    "n1-standard-2": "n1-standard-4",
    "n1-highcpu-2": "n1-standard-4",
    "n1-highcpu-4": "n1-standard-4",
    "n1-highcpu-8": "n1-standard-8",
}

_N4 = (2, 4, 8, 16, 32, 48, 64, 80)
_CPU_FAMILIES = {  # sizes, and GB of memory for each vCPU
    "n1-standard": ((4, 8, 16, 32, 64, 96), 3.75),
    "n1-highmem": ((2, 4, 8, 16, 32, 64, 96), 6.5),
    "n1-highcpu": ((16, 32, 64, 96), 0.9),
    "e2-standard": ((4, 8, 16, 32), 4),
    "e2-highmem": ((2, 4, 8, 16), 8),
    "e2-highcpu": ((16, 32), 1),
    "n2-standard": (_N4[1:], 4),
    "n2-highmem": (_N4, 8),
    "n2-highcpu": (_N4[3:], 1),
    "n4-standard": (_N4, 4),
    "n4-highmem": (_N4, 8),
    "n4-highcpu": (_N4, 2),
    "c2-standard": ((4, 8, 16, 30, 60), 4),
    "m1-ultramem": ((40, 80, 160), 24),
    "m1-megamem": ((96,), 14.9),
}
_BUILT_IN_GPUS = {
    "NVIDIA_L4": {f"g2-standard-{n}": 1 for n in (4, 8, 12, 16, 32)} | {f"g2-standard-{12 * n}": n for n in (2, 4, 8)},
    "NVIDIA_RTX_PRO_6000": {f"g4-standard-{48 * n}": n for n in (1, 2, 4, 8)},
    "NVIDIA_TESLA_A100": {f"a2-highgpu-{n}g": n for n in (1, 2, 4, 8)} | {"a2-megagpu-16g": 16},
    "NVIDIA_A100_80GB": {f"a2-ultragpu-{n}g": n for n in (1, 2, 4, 8)},
    "NVIDIA_H100_80GB": {f"a3-highgpu-{n}g": n for n in (1, 2, 4, 8)},
    "NVIDIA_H100_MEGA_80GB": {"a3-megagpu-8g": 8},
    "NVIDIA_H200_141GB": {"a3-ultragpu-8g": 8},
    "NVIDIA_B200": {"a4-highgpu-8g": 8},
    "NVIDIA_GB200": {"a4x-highgpu-4g": 4},
}


@dataclass(frozen=True)
class Machine:
    name: str
    gpus: dict[str, tuple[int, ...]]  # the counts that it takes of each kind
    needs_gpus: bool = False
    cpus: int = 0  # 0 where the name does not tell
    memory_gb: float = 0


def _n1_gpus(cpus: int) -> dict[str, tuple[int, ...]]:
    small = (1, 2, 4) if cpus <= 16 else (2, 4) if cpus == 32 else (4,)
    return {T4: small, P4: small, V100: tuple(count for count in (1, 2, 4, 8) if cpus <= 12 * count)}


MACHINES = {
    f"{family}-{cpus}": Machine(
        f"{family}-{cpus}",
        _n1_gpus(cpus) if family.startswith("n1") else {},
        cpus=cpus,
        memory_gb=cpus * memory,
    )
    for family, (sizes, memory) in _CPU_FAMILIES.items()
    for cpus in sizes
} | {
    name: Machine(name, {gpu: (count,)}, True, int(name.split("-")[2]) if name.startswith("g") else 0)
    for gpu, machines in _BUILT_IN_GPUS.items()
    for name, count in machines.items()
}


def accelerator_name(name: str) -> str:
    """Vertex's name for T4, t4, nvidia-tesla-t4 and the like. An unknown name is only tidied."""
    tidy = re.sub(r"[- ]", "_", name.strip().upper())
    bare = tidy.removeprefix("NVIDIA_").removeprefix("TESLA_").removesuffix("_40GB")
    return next((api for api, gpu in GPUS.items() if bare in (gpu.short, api.removeprefix("NVIDIA_"))), tidy)


def short_name(accelerator: str) -> str:
    return GPUS[accelerator].short if accelerator in GPUS else accelerator


def hosts(accelerator: str, count: int, like: str = "") -> list[str]:
    """The machines that take this many of a GPU, those most like a given machine first."""
    family, _, size = like.rpartition("-")
    cpus = int(size) if size.isdecimal() else 8
    fitting = [machine for machine in MACHINES.values() if count in machine.gpus.get(accelerator, ())]
    kind = family.partition("-")[2] or "standard"
    fitting.sort(key=lambda machine: (kind not in machine.name, abs(machine.cpus - cpus)))
    return [machine.name for machine in fitting]


def nearest_count(accelerator: str, count: int, machine: str = "") -> int:
    """The closest number of this GPU that the machine, or else any machine, takes."""
    own = MACHINES[machine].gpus.get(accelerator, ()) if machine in MACHINES else ()
    counts = own or [n for other in MACHINES.values() for n in other.gpus.get(accelerator, ())]
    return min(counts, key=lambda n: (abs(n - count), -n), default=count)


def regions_to_search(chosen: str | None, likeliest: str) -> list[str]:
    return [chosen] if chosen else [likeliest, *sorted(REGIONS - {likeliest})]
