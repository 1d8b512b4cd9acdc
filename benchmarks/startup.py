"""Our commands against gcloud's create on loopback."""

import json
import os
import statistics
import sys

from benchmarks.common import ROOT, SCRATCH, submit, timed, write
from tests.fakes.google import PROJECT, FakeGoogle

ROUNDS = 7
EXAMPLE = ROOT / "job_configs/example.json"


def main() -> None:
    google = FakeGoogle(SCRATCH)
    google.add_bucket()
    google.vertex.runs_jobs = False
    os.environ["SUBMIT_API_ENDPOINT"] = google.url
    image = ("--image", "example.test/trainer:1")
    body = json.JSONDecoder().raw_decode(submit("convert", "--config", EXAMPLE, "--to", "vertex", *image)[1])[0]
    create = ("hp-tuning-jobs", "create", "--display-name=x", f"--config={write('job.json', body)}")
    submit("train", "--config", ROOT / "job_configs/own-code/job.yaml")

    def gcloud() -> float:
        text = timed(
            "unshare", "-n", sys.executable, ROOT / "tests/fakes/gcloud_oracle.py", SCRATCH / "gcloud", *create
        )[1]
        return json.JSONDecoder().raw_decode(text)[0]["seconds"]

    cases = {
        "--help": ("--help",),
        "validate": ("validate", "--config", EXAMPLE),
        "status": ("status", "own-code"),
        "Vertex submit": ("train", "--config", EXAMPLE, "--project", PROJECT, *image),
    }
    for name, words in cases.items():
        pairs = [(submit(*words)[0], gcloud()) for _ in range(ROUNDS + 1)][1:]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name}: {ours:.2f} s, gcloud {theirs:.2f} s, ratio {statistics.median(a / b for a, b in pairs):.2f}")


if __name__ == "__main__":
    main()
