"""Dask, cut down to what we use: it carries small tasks and their news, and holds no data."""

import logging

import dask

LOST_SECONDS = 60  # of silence, after which a machine that did not close its connection counts as lost
UNUSED_WEB_SERVER = "127.0.0.1:0"  # Dask always starts one. Ours has no pages

_SETTINGS = {
    "distributed.admin.low-level-log-length": 10,
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "30s",
    "distributed.admin.tick.interval": "1s",
    "distributed.comm.timeouts.connect": "5s",
    "distributed.diagnostics.nvml": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.worker-ttl": f"{LOST_SECONDS}s",
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


def apply() -> None:
    dask.config.set(_SETTINGS)
    # A lost connection is routine here, and we say what it means for the job.
    for name in ("distributed", "tornado"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
