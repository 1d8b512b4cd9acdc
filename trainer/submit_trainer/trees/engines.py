"""Chooses what grows the trees, and proves that it can use the GPU."""

import json
import warnings
from collections.abc import Callable

import numpy as np
import xgboost

from submit_trainer.runtime import gpus
from submit_trainer.runtime.errors import InputError
from submit_trainer.training.flags import Options, beyond_cuml, suits_cuml
from submit_trainer.trees import boosters
from submit_trainer.trees.learner import Assignment, Learner


def _prove_cuda() -> None:
    if not xgboost.build_info().get("USE_CUDA"):
        raise gpus.unusable("this XGBoost is a CPU build. Use the rapids image, or install xgboost-cu12.")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            probe = xgboost.train({"device": "cuda"}, xgboost.DMatrix(np.eye(2), label=[0, 1]), 1)
    except xgboost.core.XGBoostError as error:
        raise gpus.unusable(str(error).splitlines()[0]) from error
    # XGBoost only warns when it falls back to the CPU.
    if not json.loads(probe.save_config())["learner"]["generic_param"]["device"].startswith("cuda"):
        raise gpus.unusable(f"XGBoost does not see it ({caught[0].message if caught else 'no CUDA device'}).")


def choose(options: Options, gpu: bool, machines: int) -> Callable[[Assignment], Learner]:
    if gpu and suits_cuml(options) and machines == 1:
        if problem := beyond_cuml(options):
            raise InputError(problem)
        try:
            from submit_trainer.trees.rapids import CudaForest
        except (ImportError, RuntimeError) as error:
            raise gpus.unusable(f"cuML does not load ({error}). Use the rapids image.") from error
        return CudaForest
    if gpu:
        _prove_cuda()
    return boosters.Forest if options.model_type == "RandomForest" else boosters.Boosting
