import pytest

from submitter import Job, Run, Trial
from submitter.advice import doctor
from submitter.advice.profile import steady_from
from submitter.advice.sizing import Use, next_step
from submitter.formats import prices
from submitter.history.record import Record
from tests.fakes.google import PROJECT
from tests.helpers import search


@pytest.mark.parametrize(
    ("use", "job", "verdict", "step"),
    [
        (Use(12.5, 8, 2**30), Job(machine="n1-standard-8"), "too_large", "Use e2-highmem-2 at $0.13 an hour"),
        (Use(12.5, 8, 30 * 2**30), Job(machine="n1-highmem-16"), "too_large", "e2-highmem-8"),
        (Use(70, 4, 2**30), Job(machine="e2-standard-4"), "right", "Keep e2-standard-4"),
        (Use(99, 4, 2**30), Job(machine="e2-standard-4"), "saturated", "use e2-standard-8 at $0.34"),
        (Use(3, 4, 2**30), Job(), "waiting_on_input", "Read ahead"),
        (Use(99, 4, 2**30, 30), Job(accelerator="T4"), "waiting_on_input", "cannot feed the GPU"),
        (Use(60, 4, 2**30, 0), Job(accelerator="T4"), "too_large", "The GPU is idle: drop it"),
        (Use(20, 4, 2**30, 97), Job(accelerator="T4"), "saturated", "A100"),
        (Use(25, 64, 2**30), Job(), "too_large", "too small for 16.0 busy cores"),
    ],
)
def test_verdicts_and_their_next_step(use, job, verdict, step):
    assert use.verdict == verdict
    assert step in next_step(job, use, prices.load())


def test_start_up_is_found_without_any_sign_from_the_program():
    assert steady_from([0] * 9 + [98, 99, 100] * 4) == 10
    assert steady_from([50, 52, 49, 51] * 5) == 4


@pytest.mark.slow
def test_a_profile_leaves_out_a_busy_start_and_times_the_steps(cli):
    program = """
import time, hypertune
while time.process_time() < 1: pass
tuner = hypertune.HyperTune()
for step in range(1, 999):
    tuner.report_hyperparameter_tuning_metric("loss", 1, step)
    time.sleep(0.1)
"""
    figures = cli.json("profile", "--config", cli.config(program=program), "--seconds", 3)
    assert figures["verdict"] == "waiting_on_input" and figures["cpu_percent"] < 5
    assert figures["seconds_per_step"] >= 0.1 and figures["per_core"] and figures["peak_memory_bytes"] > 2**20
    assert "waiting on input" in cli("status", figures["id"]).stdout


def test_compare_reproduces_the_published_case_and_keeps_the_unknown_unknown(cli):
    for name, step in (("cpu", 3.0), ("gpu", 0.14)):
        trial = Trial(1, {}, "succeeded", 0.8, started=0, ended=step * 345, seconds_per_step=step)
        Record().save(Run(f"{name}-1", Job(name=name), "local", "succeeded", 0), trial)
    cpu, gpu = cli.json("compare", "cpu", "gpu", "--watts", "cpu=165", "--watts", "gpu=350", "--price", "gpu=1.5")
    assert gpu["speed_ratio"] == {"value": pytest.approx(21.4, abs=0.05), "basis": "measured"}
    assert gpu["work_per_joule_ratio"] == {"value": pytest.approx(10.1, abs=0.05), "basis": "estimated"}
    assert gpu["usd"]["value"] == pytest.approx(0.14 * 345 * 1.5 / 3600)
    assert cpu["usd"] == gpu["work_per_usd_ratio"] == {"value": None, "basis": "unknown"}
    assert "unknown" in cli("compare", "cpu", "gpu").stdout


def test_doctor_names_the_first_broken_link(tmp_path, nvml, monkeypatch):
    def results():
        return [check.result for check in doctor.gpu_checks(tmp_path)]

    nvml.nvmlDeviceGetCount = lambda: 0
    assert results() == ["ok", "failed", "skipped"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert results() == ["warning", "skipped", "skipped"]
    built, seen = doctor.chain(doctor.framework_links("xgboost"))
    assert (built.result, seen.result) == ("failed", "skipped") and "xgboost-cu12" in built.detail


def test_doctor_contacts_google_only_when_given_a_project(cli, google, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", PROJECT)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "First broken link: GPU attached" in cli("doctor").stdout
    assert not google.requests
    checks = {check["name"]: check["result"] for check in cli.json("doctor", "--project", PROJECT, code=1)}
    assert (checks["project"], checks["bucket"], checks["repository"]) == ("ok", "ok", "failed")


def test_compare_of_two_searches_names_their_metrics_and_winners_and_leaves_out_the_unknown(cli):
    winners = []
    for tag in ("score", "gain"):
        file = cli.config(f"--tag={tag}", name=tag, search=search(metric=tag, max_trials=2))
        winners.append(cli.json("train", "--config", file)["best"])
    rows = {line.partition("  ")[0]: line.split()[-2:] for line in cli("compare", "score", "gain").stdout.splitlines()}
    assert rows["best x"] == [f"{best['parameters']['x']:.5g}" for best in winners]
    assert (rows["score"][-1], rows["gain"][-1]) == tuple(f"{best['value']:.5g}" for best in winners)
    assert not {"metric", "joules", "dollars"} & set(rows)
    assert [each["parameters"] for each in cli.json("compare", "score", "gain")] == [w["parameters"] for w in winners]
