"""Trials that share a machine, one after another or side by side, each as if it were alone."""

import contextlib
import json
import os
import socket
import ssl
import sys
from pathlib import Path

import pytest

from submit_trainer.runtime import gpus
from submitter import Run, api
from submitter.backends.packed import memory, peers
from submitter.backends.packed.trials import TrialRunner
from submitter.search.runner import Task
from tests.fakes.google import BUCKET, PROJECT
from tests.fakes.machines import take_away
from tests.fakes.nvml import FakeCards
from tests.helpers import IMAGE, until

LITTERER = """
import json, os, subprocess, sys, tempfile, hypertune
from pathlib import Path
scratch = Path(tempfile.gettempdir())
seen = {"litter": [str(path) for path in (*scratch.parents[1].rglob("*.litter"), *Path().glob("*.litter"))]}
for folder in (scratch, Path()):
    (folder / "some.litter").write_text("x")
left = subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print("seen", json.dumps(seen | {"left": left.pid, "cores": sorted(os.sched_getaffinity(0)), **os.environ}))
hypertune.HyperTune().report_hyperparameter_tuning_metric("score", 1, global_step=1)
"""


def seen_by_trials(config):
    run = api.submit(api.load(config), wait=True)
    assert {trial.state for trial in run.trials} == {"succeeded"}
    return [json.loads(line.text[5:]) for line in api.logs(run) if line.text.startswith("seen {")]


@pytest.mark.slow
def test_a_trial_is_a_lone_machine_though_the_job_has_several(packed):
    for seen in seen_by_trials(packed(program=LITTERER, tuning={"max_trials": 2, "parallel_trials": 2})):
        spec = json.loads(seen["CLUSTER_SPEC"])
        assert (list(spec["cluster"]), spec["task"]["type"]) == (["chief"], "chief")
        assert not {"TF_CONFIG", "MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"} & set(seen)
        assert seen["AIP_CHECKPOINT_DIR"].endswith(f"/{seen['CLOUD_ML_TRIAL_ID']}/checkpoints/")


@pytest.mark.slow
def test_nothing_of_a_trial_stays_on_the_machine(packed):
    trials = seen_by_trials(packed(program=LITTERER, tuning={"max_trials": 3}))
    assert [seen["litter"] for seen in trials] == [[], [], []]
    assert not [seen for seen in trials if Path(f"/proc/{seen['left']}/cwd").exists()]


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_trials_that_share_a_machine_share_out_its_cores(packed, google):
    tuning = {"max_trials": 2, "parallel_trials": 2, "trials_per_machine": 2}
    one, other = seen_by_trials(packed(program=LITTERER, tuning=tuning))
    assert sorted(one["cores"] + other["cores"]) == sorted(os.sched_getaffinity(0))
    assert [rent.machines for rent in google.vertex.machines.ledger] == [1]
    measured = (len(trial.usage["core_seconds"]) for trial in api.status("demo").trials)
    assert sorted(measured) == sorted([len(one["cores"]), len(other["cores"])])


@pytest.mark.parametrize(
    ("cards", "trials", "expected"), [(2, 2, ["0", "1"]), (4, 2, ["0,1", "2,3"]), (2, 4, ["0", "1", "0", "1"])]
)
def test_trials_that_share_a_machine_share_out_its_gpus(packed, monkeypatch, tmp_path, cards, trials, expected):
    monkeypatch.setitem(sys.modules, "pynvml", FakeCards(cards))
    monkeypatch.setattr(gpus, "attached", lambda *_: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    program = "import os, sys; open(sys.argv[1] + os.environ['CLOUD_ML_TRIAL_ID'], 'w').write(os.environ[sys.argv[2]])"
    words, tuning = (f"{tmp_path}/seen-", "CUDA_VISIBLE_DEVICES"), {"parallel_trials": 4, "trials_per_machine": trials}
    config = packed(*words, program=program, tuning=tuning, accelerator={"type": "T4", "count": cards})
    monkeypatch.chdir(config.parent)
    run = Run("demo", api.load(config).job, "vertex", "running", 0, output=f"gs://{BUCKET}/jobs/demo")
    tasks = [Task(number, 1, {"x": 1}) for number in range(1, trials + 1)]
    with contextlib.closing(TrialRunner(run, tmp_path, [], None)) as runner:
        for task in tasks:
            runner.start(task)
        assert [until(lambda: runner.poll(task).exit).outcome for task in tasks] == ["succeeded"] * trials  # noqa: B023
    assert [(tmp_path / f"seen-{task.trial}").read_text() for task in tasks] == expected


@pytest.mark.slow
def test_a_trial_that_hangs_fails_alone_at_its_timeout(packed, speed_up):
    speed_up(4)  # the job's own timeout must not come first
    run = api.submit(api.load(packed("--mode=hang", "--bad=1", tuning={"max_trials": 3}, timeout="15s")), wait=True)
    assert [trial.state for trial in run.trials] == ["failed", "succeeded", "succeeded"]
    assert "timeout of 15s" in run.trials[0].reason


@pytest.mark.slow
def test_weak_trials_are_stopped_early(packed):
    space = {"x": {"type": "discrete", "values": [1, 2, 3, 4, 50]}}
    tuning = {"max_trials": 5, "early_stopping": True, "parameters": space, "algorithm": "grid", "seed": 4}
    run = api.submit(api.load(packed("--steps=20", "--pause=0.1", tuning=tuning)), wait=True)
    stopped = [trial for trial in run.trials if trial.state == "stopped"]
    assert run.best.value == 50 and any(len(trial.measurements) < 20 for trial in stopped)


@pytest.mark.slow
def test_a_warm_start_begins_where_a_local_search_would(cli, packed):
    config = packed(tuning={"max_trials": 3, "seed": 1})
    earlier = cli.json("train", "--config", config, "--backend", "local")["id"]
    warm = ("train", "--config", config, "--set", "search.max_trials=1", "--set", "search.seed=2", "--wait")
    warm += ("--set", "env.CHANGED=1")  # or here, where the code is known to be the same, the winner is not rerun
    here, there = (cli.json(*warm, "--warm-start", earlier, "--backend", where) for where in ("local", "vertex"))
    assert there["best"]["parameters"] == here["best"]["parameters"]
    assert there["best"]["parameters"] != cli.json(*warm, "--backend", "local")["best"]["parameters"]


@pytest.mark.slow
def test_a_recurring_job_learns_from_the_run_before(cli, google):
    recurring = {"flag": "x", "batch_sizes": [16, 32, 64], "default": 32, "metric": "score", "target": 8}
    config = cli.config(image=IMAGE, project=PROJECT, recurring=recurring | {"engine": "packed"})
    first = api.submit(api.load(config), wait=False)
    until(lambda: google.vertex.only_job.ended, 120)  # with nobody watching
    second = api.submit(api.load(config), wait=True)
    assert api.best_trial(first).parameters == {"x": 32}
    assert second.state == "succeeded" and second.trials[0].parameters != {"x": 32}


def _is_admitted(port, certificate=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate)
    try:
        with socket.create_connection(("127.0.0.1", port), 30) as plain, context.wrap_socket(plain) as connection:
            return bool(connection.recv(1))  # Dask greets whoever it lets in
    except (ssl.SSLError, ConnectionError):
        return False


@pytest.mark.slow
def test_the_port_admits_only_those_whose_certificate_is_in_the_bucket(gated, google, tmp_path):
    run = gated.submit({"max_trials": 2, "parallel_trials": 2})
    gated.await_starts(2)
    port = json.loads(google.blob(f"{run.output}/record/peers/1/primary.json").download_as_text())["port"]
    key, certificate = peers._new_identity()
    (tmp_path / "stranger.pem").write_text(key + certificate)
    assert not _is_admitted(port) and not _is_admitted(port, tmp_path / "stranger.pem")
    take_away(gated.machines[1:])
    introduction = json.dumps({"certificate": certificate, "port": 0})
    google.blob(f"{run.output}/record/peers/1/worker-1.json").upload_from_string(introduction)
    until(lambda: _is_admitted(port, tmp_path / "stranger.pem"))


@pytest.mark.parametrize(("used", "cache", "is_running_out"), [(990, 0, True), (990, 500, False), (500, 0, False)])
def test_a_containers_memory_is_judged_without_its_file_cache(tmp_path, used, cache, is_running_out):
    files = {"memory.max": 1000 * 2**20, "memory.current": used * 2**20, "memory.stat": f"file {cache << 20}\nshmem 0"}
    for name, content in files.items():
        (tmp_path / name).write_text(f"{content}\n")
    assert (memory.spare_bytes(tmp_path) < 0) == is_running_out
