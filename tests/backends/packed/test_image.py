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
    assert "memory" in job["trials"][1]["reason"] and not any(trial["warning"] for trial in job["trials"])
    assert "ended with status" not in cli("logs", job["id"], "--no-follow").stdout


CARELESS = """
x=${2#*=}
[ -z "$(ls /srv/last /tmp/last /dev/shm/last out/last 2>/dev/null)" ] || exit 1
grep -qx as-built out/settings || exit 2
echo "$x" | tee /srv/last /tmp/last /dev/shm/last out/last out/settings "$HOME_OF_THE_CODE/out/model"
echo "score: $x"
"""


def own_dockerfile(cli, folder, script):
    base = os.environ.get("SUBMIT_BASE_IMAGE", "python:3.11-slim")
    cli.write("code/run.sh", script)
    cli.write("code/out/settings", "as-built\n")
    steps = f'WORKDIR {folder}\nENV HOME_OF_THE_CODE={folder}\nCOPY . .\nENTRYPOINT ["sh", "run.sh"]'
    cli.write("code/Dockerfile", f"FROM {base}\n{steps}\n")
    metrics = {"score": {"pattern": r"score: (\S+)"}}
    return {"dockerfile": "code/Dockerfile", "command": [], "metrics": metrics, "outputs": ["out/model"]}


@pytest.mark.parametrize("folder", ["/", "/usr/src/app"])
def test_each_trial_finds_the_files_as_the_image_has_them_by_any_path(cli, config, folder):
    job = cli.json(
        "train", "--config", config(tuning={"max_trials": 3}, **own_dockerfile(cli, folder, CARELESS)), "--wait"
    )
    assert [(trial["value"], trial["warning"]) for trial in job["trials"]] == [
        (trial["parameters"]["x"], None) for trial in job["trials"]
    ]
    assert float(Path(cli("fetch", job["id"]).stdout.strip(), "out/model").read_text()) == job["best"]["value"]
    assert cli("logs", job["id"], "--no-follow").stdout.count("usage:") == 3


def test_trials_side_by_side_that_write_one_output_fail_with_the_cause(cli, config):
    own = own_dockerfile(cli, "/usr/src/app", 'cd /usr/src/app; echo "$2" > out/model; echo "score: 1"')
    tuning = {"max_trials": 2, "parallel_trials": 2, "trials_per_machine": 2}
    job = cli.json("train", "--config", config(tuning=tuning, **own), "--wait", code=1)
    assert "whose output /usr/src/app/out/model is" in job["reason"] and "trials_per_machine" in job["reason"]
