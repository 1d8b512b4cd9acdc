"""Fits a line by gradient descent, as a small model of a script that suits Vertex."""

import argparse
import json
import os
from pathlib import Path

import hypertune


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--learning-rate", type=float, default=0.1)
    rate = parser.parse_args().learning_rate

    points = [(x / 10, 3 * x / 10) for x in range(10)]
    slope, tuner = 0.0, hypertune.HyperTune()
    for step in range(1, 21):
        slope -= rate * sum(2 * (slope * x - y) * x for x, y in points) / len(points)
        loss = sum((slope * x - y) ** 2 for x, y in points) / len(points)
        tuner.report_hyperparameter_tuning_metric("loss", loss, global_step=step)

    # On Vertex this is a gs:// URI, and the bucket is mounted under /gcs/.
    folder = Path(os.environ["AIP_MODEL_DIR"].replace("gs://", "/gcs/", 1))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.json").write_text(json.dumps({"slope": slope}))


if __name__ == "__main__":
    main()
