"""One suite for every backend: the verbs behave alike."""

import json
import signal
from pathlib import Path

import pytest

from tests.fakes.google import PROJECT
from tests.helpers import IMAGE, search, until


@pytest.fixture(params=["one home", pytest.param("a new home each time", marks=pytest.mark.slow)])
def homes(request, cli, backend):
    if request.param != "one home":
        if backend in ("local", "docker"):
            pytest.skip("a job on this machine has no bucket")
        cli.as_strangers_in(PROJECT)


@pytest.fixture
def train(cli, backend, homes):
    def write(*args, tuning=None, **keys):
        if backend == "packed" and tuning is None:
            pytest.skip("only a search or a recurring job is packed")
        place = {"backend": backend} if backend in ("local", "docker") else {"project": PROJECT, "image": IMAGE}
        engine = {"engine": backend} if backend in ("steered", "packed") else {}
        tuned = {} if tuning is None else {"search": search(**tuning | engine)}
        return "train", "--config", cli.config(*args, **place | tuned | keys)

    return write


@pytest.mark.slow
def test_a_search_from_train_to_fetch(cli, train, backend, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-secret")
    parameters = {"x": {"type": "integer", "min": 1, "max": 9}, "size": {"type": "discrete", "values": [128, 64]}}
    tuning = {"parameters": parameters, "parallel_trials": 2, "max_trials": 3}
    job = cli.json(*train(tuning=tuning, env={"PLAIN": "a b"}, secret_env=["TOKEN"]), "--wait")

    assert (job["state"], job["backend"]) == ("succeeded", backend if backend in ("local", "docker") else "vertex")
    assert [(trial["id"], trial["state"]) for trial in job["trials"]] == [(n, "succeeded") for n in (1, 2, 3)]
    assert all(type(value) is int for trial in job["trials"] for value in trial["parameters"].values())
    assert job["best"]["value"] == max(trial["parameters"]["x"] for trial in job["trials"])

    status = cli.json("status", job["id"][:8])
    assert status["best"] == job["best"]
    assert all(trial["usage"]["core_seconds"] for trial in status["trials"])
    assert [listed["id"] for listed in cli.json("list")] == [job["id"]]
    assert cli.json("resume", "demo")["state"] == "succeeded"

    lines = cli("logs", "demo").stdout
    assert [lines.count(f"hello from trial {n}") for n in (1, 2, 3)] == [1, 1, 1]
    assert "the token is ********" in lines
    assert "hello from trial 1" not in (second := cli("logs", "demo", "--trial", 2, "--no-follow").stdout)
    assert "hello from trial 2" in second

    seen = json.loads(Path(cli("fetch", "demo").stdout.strip(), "model.json").read_text())
    best = job["best"]["parameters"]
    assert seen["argv"] == [f"--x={best['x']}", f"--size={best['size']}.0"]
    assert (seen["env"]["PLAIN"], seen["env"]["TOKEN"]) == ("a b", "hunter2-secret")
    assert (seen["env"]["CLOUD_ML_TRIAL_ID"], seen["env"]["CLOUD_ML_HP_METRIC_TAG"]) == (
        str(job["best"]["id"]),
        "score",
    )
    assert seen["env"]["AIP_MODEL_DIR"].endswith(f"/{job['best']['id']}/model/")
    assert not [
        path
        for path in cli.folder.parent.glob("a home*/**/*")
        if path.is_file() and path.name != "model.json" and b"hunter2" in path.read_bytes()
    ]


def test_a_single_run_reads_its_input(cli, train):
    cli.write("data/rows.txt", "local rows")
    program = "import sys; print('read:', open(sys.argv[1].partition('=')[2] + '/rows.txt').read())"
    job = cli.json(*train(program=program, inputs={"data": "data"}), "--wait")
    assert [trial["state"] for trial in job["trials"]] == ["succeeded"]
    assert "read: local rows" in cli("logs", job["id"], "--no-follow").stdout
    assert "saved nothing" in cli("fetch", job["id"], code=1).stderr


@pytest.mark.slow
def test_a_crash_fails_alone(cli, train):
    job = cli.json(*train("--mode=crash", "--bad=2", tuning={"max_trials": 3}), "--wait")
    assert [trial["state"] for trial in job["trials"]] == ["succeeded", "failed", "succeeded"]
    assert "status" in job["trials"][1]["reason"]


def test_a_search_with_no_value_is_never_a_success(cli, train):
    job = cli.json(*train("--tag=other", tuning={"max_trials": 2}), "--wait", code=1)
    assert (job["state"], job["best"]) == ("failed", None)
    assert "'score'" in job["reason"]


@pytest.mark.slow
def test_cancel_ends_a_job_in_the_background_and_its_follower(cli, train):
    job = cli.json(*train("--mode=hang", tuning={}), "--no-wait")
    assert job["state"] in ("queued", "running")
    follower = cli.start("logs", job["id"])
    until(lambda: "hello" in follower.stdout.readline())
    cli("cancel", job["id"])
    status = until(lambda: (now := cli.json("status", job["id"]))["state"] == "cancelled" and now)
    assert [trial["state"] for trial in status["trials"]] == ["stopped"]
    assert follower.wait(60) == 0


@pytest.mark.slow
def test_ctrl_c_keeps_the_job_and_resume_completes_it(cli, train, backend):
    waiting = cli.start(*train("--pause=0.3", tuning={"max_trials": 3}), "--wait")
    until(lambda: waiting.stderr.readline().startswith("  1 best"))
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait(30) == 130
    assert "submit resume demo-" in waiting.stderr.read()
    before = cli.json("status", "demo")
    assert before["state"] in (("running", "succeeded") if backend in ("vertex", "packed") else ("interrupted",))
    after = cli.json("resume", "demo")
    assert [trial["state"] for trial in after["trials"]] == ["succeeded"] * 3
    assert after["trials"][0]["parameters"] == before["trials"][0]["parameters"]


SHOW_VARIABLES = """
import json, os, sys, time
print("seen", json.dumps({"argv": sys.argv[1:], **os.environ}), flush=True)
time.sleep(3 if os.environ.get("RANK") == "0" else 0)  # the others are stopped when the primary ends
"""


def seen_by_replicas(cli, train, *args, **keys):
    cli(*train(*args, program=SHOW_VARIABLES, **keys), "--wait")
    lines = cli("logs", "demo").stdout.splitlines()
    return [json.loads(line.partition("seen ")[2]) for line in lines if "seen {" in line]


def test_a_lone_replica_is_the_chief_and_references_are_expanded(cli, train, backend, monkeypatch):
    if backend in ("local", "docker"):
        monkeypatch.setenv("WORLD_SIZE", "8")  # left in the shell by something else
    words = ("--to=$(AIP_MODEL_DIR)", "$$(AIP_MODEL_DIR)", "$(date)")
    (seen,) = seen_by_replicas(cli, train, *words, env={"REGION": "in $(CLOUD_ML_REGION)"})
    spec = json.loads(seen["CLUSTER_SPEC"])
    assert (list(spec["cluster"]), spec["task"]["type"], spec["task"]["index"]) == (["chief"], "chief", 0)
    assert "job_args" in json.loads(spec["job"])
    assert not {"TF_CONFIG", "MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"} & set(seen)
    assert seen["argv"] == [f"--to={seen['AIP_MODEL_DIR']}", "$(AIP_MODEL_DIR)", "$(date)"]
    assert seen["REGION"] == "in us-central1"


@pytest.mark.slow
def test_several_replicas_get_what_pytorch_reads(cli, train):
    replicas = seen_by_replicas(cli, train, pools={"workers": {"replicas": 2}, "servers": {}})
    places = {seen["RANK"]: tuple(json.loads(seen["CLUSTER_SPEC"])["task"].values())[:2] for seen in replicas}
    assert places == {
        "0": ("workerpool0", 0),
        "1": ("workerpool1", 0),
        "2": ("workerpool1", 1),
        "3": ("workerpool2", 0),
    }
    for seen in replicas:
        (primary,) = json.loads(seen["CLUSTER_SPEC"])["cluster"]["workerpool0"]
        assert (f"{seen['MASTER_ADDR']}:{seen['MASTER_PORT']}", seen["WORLD_SIZE"]) == (primary, "4")
