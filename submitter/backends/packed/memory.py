"""Sees memory running out before the kernel does, which may kill the whole container and not only the trial."""

import contextlib
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
# For each version of cgroups: the folder, the files of the limit and the use, and the statistics of the file cache.
_VERSIONS = (
    (".", "memory.max", "memory.current", "file", "shmem"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache", "total_shmem"),
)
_LEAST_SHARE, _LEAST_BYTES = 0.02, 150 * 2**20


def spare_bytes(cgroup: Path = _CGROUP) -> float:
    """What may still be taken before a trial has to go."""
    machine = psutil.virtual_memory()
    total, free = machine.total, machine.available
    for folder, limit_file, use_file, cache, shared in _VERSIONS:
        with contextlib.suppress(OSError, ValueError, KeyError):  # no such version, or no limit
            limit, used = (int((cgroup / folder / name).read_text()) for name in (limit_file, use_file))
            statistics = dict(map(str.split, (cgroup / folder / "memory.stat").read_text().splitlines()))
            reclaimable = int(statistics[cache]) - int(statistics[shared])
            total, free = min(total, limit), min(free, limit - used + reclaimable)
    return free - max(_LEAST_BYTES, _LEAST_SHARE * total)


def held_by(pid: int) -> int:
    """The resident bytes of a process and all below it."""
    held = 0
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                held += process.memory_info().rss
    return held


def offer_first(pid: int) -> None:
    """If the kernel is quicker after all, it takes this process or one below it, and none of ours."""
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
