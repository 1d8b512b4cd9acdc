"""The program of the smoke run's jobs. It writes down what Vertex gave it."""

import json
import os
import pathlib
import sys
import time

import hypertune

# Only these values are kept. Any other variable could hold a secret, so only its name is.
KEPT = ("AIP_", "CLOUD_ML_", "CLUSTER_SPEC", "TF_CONFIG", "MASTER_", "RANK", "LOCAL_RANK", "WORLD_SIZE")

print("probe says hello")
tuner = hypertune.HyperTune()
for step, value in ((1, 9), (2, 5)):
    tuner.report_hyperparameter_tuning_metric("score", value, step)
data = next(word.removeprefix("--data=") for word in sys.argv if word.startswith("--data="))
seen = {
    "argv": sys.argv[1:],
    "env": {name: value for name, value in os.environ.items() if name.startswith(KEPT)},
    "other_variables": sorted(name for name in os.environ if not name.startswith(KEPT)),
    "staged": pathlib.Path(data).read_text(),
}
folder = pathlib.Path(os.environ["AIP_MODEL_DIR"].replace("gs://", "/gcs/", 1))
folder.mkdir(parents=True, exist_ok=True)
if os.environ.get("RANK", "0") == "0":
    (folder / "seen.json").write_text(json.dumps(seen))
time.sleep(float(os.environ.get("LINGER_SECONDS", 0)))
