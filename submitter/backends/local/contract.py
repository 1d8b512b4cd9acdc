"""The environment that Vertex gives a replica, reproduced."""

import contextlib
import json
import re
import socket
from collections.abc import Mapping, Sequence

from submit_trainer import environment
from submitter.job import program
from submitter.job.model import Replicas
from submitter.job.state import Run, Trial

# Inherited from a shell, these would make a rehearsal differ from the real thing.
VERTEX_PREFIXES = (
    "AIP_",
    "CLOUD_ML_",
    "CLUSTER_SPEC",
    "TF_CONFIG",
    environment.GPUS_REQUESTED,
    environment.PROGRESS_URI,
)
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
_TF_ROLES = ("chief", "worker", "ps", "evaluator")
Addresses = dict[int, list[str]]  # by pool position


def addresses(pools: Sequence[Replicas]) -> Addresses:
    """A free loopback port for each replica."""
    with contextlib.ExitStack() as stack:

        def free() -> str:
            return f"127.0.0.1:{stack.enter_context(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"

        return {pool.position: [free() for _ in range(pool.replicas)] for pool in pools}


def trial_folder(run: Run, trial: Trial, base: str) -> str:
    return f"{base}/{trial.id}" if run.job.metric else base


def _expanded(variables: Mapping[str, str]) -> dict[str, str]:
    """Vertex replaces $(NAME) with an earlier variable, and $$(NAME) with $(NAME)."""
    done: dict[str, str] = {}
    for name, value in variables.items():
        done[name] = re.sub(r"\$(\$?)\((\w+)\)", lambda m: m[0][1:] if m[1] else done.get(m[2], m[0]), value)
    return done


def variables(
    run: Run,
    trial: Trial,
    pool: Replicas,
    index: int,
    *,
    base: str,
    metric_file: str,
    cluster: Addresses,
    threads: int,
) -> dict[str, str]:
    job, folder = run.job, trial_folder(run, trial, base)
    task = {"type": f"workerpool{pool.position}", "index": index} | ({"trial": str(trial.id)} if job.metric else {})
    pools = {f"workerpool{position}": hosts for position, hosts in cluster.items()}
    found = dict.fromkeys(_THREAD_LIMITS, str(threads)) | {
        "PYTHONUNBUFFERED": "1",
        environment.REHEARSAL: "1",
        "AIP_MODEL_DIR": f"{folder}/model/",
        "AIP_CHECKPOINT_DIR": f"{folder}/checkpoints/",
        "AIP_TENSORBOARD_LOG_DIR": f"{folder}/logs/",
        "CLOUD_ML_PROJECT_ID": job.project or "0",
        "CLOUD_ML_JOB_ID": run.id,
        "CLOUD_ML_REGION": job.location,
        "CLOUD_ML_HP_METRIC_FILE": metric_file,
        "CLUSTER_SPEC": json.dumps({"cluster": pools, "environment": "cloud", "task": task, "job": {}}),
    }
    if job.metric:
        found |= {"CLOUD_ML_TRIAL_ID": str(trial.id), "CLOUD_ML_HP_METRIC_TAG": job.metric}
    if job.recurring:
        found[environment.TARGET] = str(job.recurring.target)
    if sum(map(len, cluster.values())) > 1:
        roles = {_TF_ROLES[position]: hosts for position, hosts in cluster.items() if position < 3}
        own = task | {"type": _TF_ROLES[pool.position]}
        found["TF_CONFIG"] = json.dumps({"cluster": roles, "environment": "cloud", "task": own})
    if program.may_run_trainer(job, pool) and not pool.accelerator:
        found["CUDA_VISIBLE_DEVICES"] = ""  # on Vertex this job would have no GPU
    return found | _expanded(pool.env)
