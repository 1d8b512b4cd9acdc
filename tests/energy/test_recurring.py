import json

import pytest

from submitter import Job, Run, Trial, api, paths
from submitter.cli import views
from submitter.energy import power
from submitter.history import documents
from submitter.history.record import Record
from submitter.search import recurring
from tests.fakes.google import PROJECT
from tests.helpers import IMAGE, processes_of

# Size 32 needs 2 epochs, 64 needs 8, 16 and 8 never get there, and 128 does not fit.
PROGRAM = """
import sys, time, hypertune
size, tuner = int(sys.argv[-1].partition("=")[2]), hypertune.HyperTune()
if size == 128: raise MemoryError
time.sleep(0.3)  # start-up, which must not count against a size that needs few epochs
for epoch in range(1, 999):
    time.sleep(0.15)
    tuner.report_hyperparameter_tuning_metric("accuracy", epoch / {8: 1e9, 16: 1e9, 32: 2}.get(size, 8), epoch)
"""
RULES = {"flag": "--size", "batch_sizes": [8, 16, 32, 64, 128], "default": 64, "metric": "accuracy", "target": 1}


def sizes_of(run):
    return [(trial.parameters["size"], trial.state) for trial in run.trials]


@pytest.mark.slow
def test_runs_learn_the_cheapest_size_and_retry_what_fails_or_costs_too_much(cli):
    config = api.load(cli.config(program=PROGRAM.replace("0.15", "0.4"), recurring=RULES))
    runs = [api.submit(config, wait=True) for _ in range(5)]
    assert sizes_of(runs[0]) == [(64, "succeeded")] and not processes_of(runs[0].id)
    assert sizes_of(runs[1]) == [(128, "failed"), (32, "succeeded")]
    assert sizes_of(runs[2])[0] == (16, "stopped") and "times the best run" in runs[2].trials[0].reason
    assert sizes_of(runs[4]) == [(32, "succeeded")]
    assert cli.json("status", "demo")["recurring"]["best_batch_size"] == 32
    assert "no energy meter, so the cost is time" in cli("status", "demo").stdout


@pytest.mark.slow
@pytest.mark.parametrize("backend", [pytest.param("docker", marks=pytest.mark.docker), "vertex"])
def test_the_other_backends_stop_at_the_target_too(cli, backend, request):
    request.getfixturevalue("engine" if backend == "docker" else "google")
    place = {"backend": "docker"} if backend == "docker" else {"project": PROJECT, "image": IMAGE}
    config = cli.config(program=PROGRAM, recurring=RULES | {"default": 32, "power_limit": True}, **place)
    done = cli("train", "--config", config, "--json")
    assert json.loads(done.stdout)["best"]["parameters"] == {"size": 32}
    assert "only the batch size is tuned" in done.stderr


def test_a_target_out_of_reach_fails_after_each_size_once(cli):
    config = cli.config(recurring={"flag": "size", "batch_sizes": [1, 2], "metric": "score", "target": 5})
    run = api.submit(api.load(config), wait=True)
    assert (run.state, sizes_of(run)) == ("failed", [(1, "stopped"), (2, "stopped")])


@pytest.mark.slow
def test_the_power_limit_is_profiled_set_and_restored(cli, nvml, monkeypatch):
    monkeypatch.setattr(recurring, "_PROFILE_SECONDS", 2)
    program = PROGRAM.replace("get(size, 8)", "get(size, 65)")
    run = api.submit(
        api.load(cli.config(program=program, recurring=RULES | {"power_limit": True, "eta": 1})), wait=True
    )
    attempt = run.best.attempt_cost
    assert attempt["metered"] and [limit for limit, _ in attempt["epoch_costs"]] == [250, 225, 200]
    cheapest = min(attempt["epoch_costs"], key=lambda pair: pair[1])[0]
    assert nvml.limits_set[-4:] == [225, 200, cheapest, 250]


def test_the_next_command_restores_the_limit_after_a_hard_kill(nvml, monkeypatch):
    paths.home().mkdir()
    power.Limiter(paths.home()).set(200)
    assert power.restore(paths.home()) is None and nvml.limit == 200_000
    journal = paths.home() / "power-limits.json"
    journal.write_text(json.dumps(json.loads(journal.read_text()) | {"since": 0}))  # its holder is gone
    assert "Restored" in power.restore(paths.home()) and nvml.limit == 250_000
    nvml.may_set = False
    assert "Insufficient Permissions" in power.Limiter(paths.home()).refusal and not journal.exists()


def test_listing_reads_a_recurring_jobs_history_once_and_each_run_sees_only_its_past(monkeypatch):
    record, job = Record(), Job(command=["true"], recurring=RULES)
    for number in range(30):
        size, cost = (32, 1.0) if number % 2 else (64, 3.0)
        paid = {"size": size, "reached": True, "cost": cost, "seconds": cost, "metered": False, "epochs": 1}
        trial = Trial(1, {"size": size}, "succeeded", attempt_cost=paid | {"epoch_costs": [], "bound": None})
        record.save(Run(f"job-{number}", job, "local", "succeeded", number), trial)
    runs, reads, read_run = record.newest(), [], documents.read_run
    monkeypatch.setattr(documents, "read_run", lambda *row: reads.append(row) or read_run(*row))
    learnt = [entry["recurring"] for entry in views.all_as_json(runs)]
    assert len(reads) == 30 and [lessons["runs"] for lessons in learnt] == list(range(30, 0, -1))
    assert (learnt[0]["saving"], learnt[0]["best_batch_size"]) == (pytest.approx(1 / 3), 32)
    assert (learnt[-1]["saving"], learnt[-1]["best_batch_size"]) == (0, 64)
