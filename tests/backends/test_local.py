import json
import signal
from pathlib import Path

import pytest

from submit_trainer.predict import SavedModel
from submit_trainer.runtime.environment import cores
from submit_trainer.tables.dataset import AIRLINE_SAMPLE
from submitter import api
from tests.helpers import IMAGE, PROGRAM, processes_of, search, until


def model_of(trial):
    return json.loads(Path(trial.output, "model.json").read_text())


@pytest.mark.slow
def test_the_example_beats_always_on_time_and_its_model_reproduces_its_score(cli):
    cli("init")
    done = cli("train", "--config", "example.json", "--set", "search.max_trials=2", "--set", "search.seed=1")
    assert done.stderr.startswith("Backend: local (no project is given)")
    assert done.stderr.count("no GPU") == 1
    assert "submit train --config example.json --set search.max_trials=2 --set search.seed=1 --project" in done.stderr
    best = cli.json("status", "airline-forest")["best"]
    assert best["value"] > 0.73  # always answering "on time" scores 0.718
    model = SavedModel(best["output"])
    assert model.held_out_score(AIRLINE_SAMPLE) == model.metadata["score"] == best["value"]


@pytest.mark.slow
def test_kill_9_leaves_no_process_and_resume_completes_the_count(cli):
    flag = cli.write("hang-once", "")
    program = f"import os, sys\nif os.path.exists({str(flag)!r}): sys.argv += ['--mode=hang', '--bad=2']\n"
    waiting = cli.start("train", "--config", cli.config(program=program + PROGRAM, search=search()))
    job = until(lambda: next((job for job in cli.json("list") if len(job["trials"]) == 2), None))
    until(lambda: len(processes_of(job["id"])) == 2)  # the trial, and a child that left its process group
    waiting.send_signal(signal.SIGKILL)
    until(lambda: not processes_of(job["id"]), 15)
    before = cli.json("status", "demo")
    assert (before["state"], [trial["state"] for trial in before["trials"]]) == ("interrupted", ["succeeded"])
    flag.unlink()
    after = cli.json("resume", "demo")
    assert [trial["state"] for trial in after["trials"]] == ["succeeded"] * 4
    assert after["trials"][0] == before["trials"][0]
    assert after["trials"][1]["parameters"] == job["trials"][1]["parameters"]


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("crash", ["exited with status 1", "the last words"]),
        ("hang", ["past its timeout of 3s", "hello from trial 1"]),
        ("silent", ["never reported 'score'", "hello from trial 1"]),
        ("nan", ["NaN"]),
    ],
)
def test_a_bad_trial_fails_alone_with_its_cause(cli, mode, words):
    run = api.submit(api.load(cli.config(f"--mode={mode}", "--bad=1", search=search(), timeout="3s")), wait=True)
    assert (run.state, [trial.state for trial in run.trials]) == ("succeeded", ["failed", *["succeeded"] * 3])
    assert all(word in run.trials[0].reason for word in words)
    assert not processes_of(run.id)


def test_too_many_failures_fail_the_job_and_name_both_tags(cli):
    run = api.submit(api.load(cli.config("--tag=accuracy", search=search(max_trials=5))), wait=True)
    assert (run.state, len(run.trials)) == ("failed", 3)
    assert "never reported 'score'; it reported 'accuracy'" in run.reason


def test_early_stopping_ends_weak_trials_and_they_are_never_best(cli):
    tuning = search(max_trials=9, early_stopping=True, algorithm="random", seed=3, parallel_trials=2)
    run = api.submit(api.load(cli.config("--steps=20", "--pause=0.05", search=tuning)), wait=True)
    stopped = [trial for trial in run.trials if trial.state == "stopped"]
    assert len(stopped) >= 3
    assert all(trial.measurements[-1][0] < 20 and not Path(trial.output, "model.json").exists() for trial in stopped)
    assert run.best.parameters["x"] == max(trial.parameters["x"] for trial in run.trials)


def test_an_exhausted_grid_ends_early_and_trials_share_the_cores(cli):
    child = {"when": "b", "parameters": {"x": {"type": "integer", "min": 1, "max": 2}}}
    space = {"kind": {"type": "categorical", "values": ["a", "b"], "conditional": [child]}}
    tuning = search(algorithm="grid", max_trials=50, parallel_trials=2 * cores(), parameters=space)
    run = api.submit(api.load(cli.config(search=tuning)), wait=True)
    seen = [model_of(trial) for trial in run.trials]
    assert sorted(model["argv"] for model in seen) == [["--kind=a"], ["--kind=b", "--x=1"], ["--kind=b", "--x=2"]]
    assert {model["env"]["OMP_NUM_THREADS"] for model in seen} == {"1"}


def test_replicas_get_cluster_spec_and_tf_config(cli):
    program = "import os, time\nprint(os.environ['TF_CONFIG'])\n"
    program += "time.sleep(1 if 'chief\", \"i' in os.environ['TF_CONFIG'] else 99)"
    pools = {"workers": {"replicas": 2}, "evaluators": {}}
    run = api.submit(api.load(cli.config(program=program, pools=pools)), wait=True)
    configs = [json.loads(line.text) for line in api.logs(run) if line.text.startswith("{")]
    assert run.state == "succeeded"
    assert sorted(tuple(c["task"].values()) for c in configs) == [
        ("chief", 0),
        ("evaluator", 0),
        ("worker", 0),
        ("worker", 1),
    ]
    assert {role: len(hosts) for role, hosts in configs[0]["cluster"].items()} == {"chief": 1, "worker": 2}


@pytest.mark.slow
def test_two_commands_at_once(cli):
    both = [cli.start("train", "--config", cli.config(search=search())) for _ in range(2)]
    assert [process.wait(100) for process in both] == [0, 0]
    assert [len(job["trials"]) for job in cli.json("list")] == [4, 4]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"image": IMAGE, "command": [], "backend": "local"}, "cannot look inside"),
        ({"command": ["no-such-program"]}, "not an executable"),
        ({"secret_env": ["NOT_SET"]}, "NOT_SET"),
        ({"machine": "e2-standard-4", "accelerator": "T4"}, "takes no T4"),
    ],
)
def test_bad_input_exits_2_before_anything_starts(cli, keys, expected):
    assert expected in cli("train", "--config", cli.config(**keys), code=2).stderr
    assert cli.json("list") == []


@pytest.mark.slow
def test_warm_start_and_from_best(cli):
    first = cli.json("train", "--config", cli.config(search=search(max_trials=5, seed=1)))
    narrower = search(
        max_trials=1,
        parameters={"x": {"type": "double", "min": 0, "max": 99}, "new": {"type": "categorical", "values": ["a", "b"]}},
    )
    second = cli.json("train", "--config", cli.config(search=narrower), "--warm-start", first["id"])
    assert second["best"]["parameters"]["x"] == pytest.approx(first["best"]["parameters"]["x"])
    again = cli.json("train", "--from-best", first["id"])
    assert [trial["value"] for trial in again["trials"]] == [first["best"]["value"]]
