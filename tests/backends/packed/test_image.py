"""In the real image, on containers."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.fakes.google import PROJECT
from tests.helpers import search, until

pytestmark = pytest.mark.docker

PROGRAM = """
import importlib.util, json, os, sys, hypertune
flags = dict(word[2:].split("=") for word in sys.argv[1:])
hoard = []
while os.environ["CLOUD_ML_TRIAL_ID"] == flags.get("greedy"):
    hoard.append(bytearray(b"x") * 20_000_000)
ours = [name for name in ("submitter", "distributed", "optuna") if importlib.util.find_spec(name)]
print("hello from trial", os.environ["CLOUD_ML_TRIAL_ID"])
with open("seen.json", "w") as file:
    json.dump({"ours": ours, "rows": open(flags["data"]).read(), "x": float(flags["x"])}, file)
hypertune.HyperTune().report_hyperparameter_tuning_metric("score", float(flags["x"]), global_step=1)
"""


@pytest.fixture
def config(cli, google, start_registry, speed_up):
    speed_up(1)  # a container's clock is the real one
    google.vertex.machines.in_docker = True
    cli.write("rows.txt", "staged")
    keys = {
        "project": PROJECT,
        "repository": start_registry(),
        "inputs": {"data": "rows.txt"},
        "outputs": ["seen.json"],
    }
    return lambda *args, tuning, **more: cli.config(
        *args, program=PROGRAM, search=search(engine="packed", **tuning), **keys | more
    )


def test_it_finishes_on_three_containers_with_the_submitter_and_its_home_gone(cli, google, config):
    assert cli.json("train", "--config", config(tuning={"max_trials": 9, "parallel_trials": 3}))["state"] == "queued"
    shutil.rmtree(os.environ["SUBMIT_HOME"])
    made = google.vertex.only_job
    until(lambda: made.ended, 300)
    assert [rent.machines for rent in google.vertex.machines.ledger] == [3]

    job = cli.json("status", made.name)
    assert (job["state"], [trial["state"] for trial in job["trials"]]) == ("succeeded", ["succeeded"] * 9)
    assert job["spend_usd"] and all(trial["usage"] for trial in job["trials"])
    shutil.rmtree(os.environ["SUBMIT_HOME"])
    seen = json.loads(Path(cli("fetch", made.name).stdout.strip(), "seen.json").read_text())
    assert seen == {"ours": [], "rows": "staged", "x": job["best"]["value"]}
    assert cli("logs", made.name, "--trial", 9, "--no-follow").stdout.count("hello from trial") == 1
    cli("report", made.name, "--output", "report.html")
    assert job["id"] in (cli.folder / "report.html").read_text()


def test_a_trial_that_runs_out_of_memory_fails_alone(cli, google, config):
    google.vertex.machines.docker_options = ["--memory=1500m", "--memory-swap=1500m"]
    tuning = {"max_trials": 4, "parallel_trials": 2, "trials_per_machine": 2}
    job = cli.json("train", "--config", config("--greedy=2", tuning=tuning), "--wait")
    assert [trial["state"] for trial in job["trials"]] == ["succeeded", "failed", "succeeded", "succeeded"]
    assert "memory" in job["trials"][1]["reason"]
    assert "ended with status" not in cli("logs", job["id"], "--no-follow").stdout


def test_a_users_dockerfile_keeps_its_entry_point(cli, config):
    base = os.environ.get("SUBMIT_BASE_IMAGE", "python:3.11-slim")
    cli.write("code/run.sh", 'echo "score: ${2#*=} in $PWD"; echo "{}" > seen.json\n')
    cli.write("code/Dockerfile", f'FROM {base}\nWORKDIR /srv\nCOPY run.sh .\nENTRYPOINT ["sh", "run.sh"]\n')
    own = {"dockerfile": "code/Dockerfile", "command": [], "metrics": {"score": {"pattern": r"score: (\S+) in"}}}
    job = cli.json("train", "--config", config(tuning={"max_trials": 2}, **own), "--wait")
    assert [trial["value"] for trial in job["trials"]] == [trial["parameters"]["x"] for trial in job["trials"]]
