import json
import os
import signal
import socket
import statistics
import subprocess
import sys

import pytest

from submit_trainer.predict import SavedModel
from submit_trainer.runtime import gpus
from submit_trainer.runtime.errors import InputError, TrainerError
from submit_trainer.tables.dataset import AIRLINE_SAMPLE
from submit_trainer.training import flags
from submit_trainer.trees import task
from submitter import Job, api
from tests.helpers import until
from tests.trainer.test_tables import text_of

TRAINER = [sys.executable, "-m", "submit_trainer", "--data-name=airline-sample"]


@pytest.fixture
def table(houses, tmp_path):
    (tmp_path / "a.csv").write_text(text_of(houses))
    return tmp_path / "a.csv"


def test_whole_floats_are_integers_and_other_flags_choose_the_model():
    options = flags.parse(["--data-name=a", "--hpo-num-est=100.0", "--job-dir", "gs://demo/out", "--cloud-type=GCP"])
    assert (options.model_type, options.hpo_num_est, options.job_dir) == ("RandomForest", 100, "gs://demo/out")
    assert flags.parse(["--data-name=a", "--hpo-lr=0.1"]).model_type == "XGBoost"
    assert flags.parse(["--data-name=a", "--hpo-lr=0.1", "--hpo-units=8"]).model_type == "Dense"
    with pytest.raises(InputError, match=r"--hpo-num-est: needs a whole number, not '100\.5'"):
        flags.parse(["--data-name=a", "--hpo-num-est=100.5"])


@pytest.mark.parametrize("model", ["RandomForest", "XGBoost"])
@pytest.mark.parametrize(("label", "tag"), [("Sold", "hpo_accuracy"), ("Town", "hpo_accuracy"), ("Price", "hpo_rmse")])
def test_each_task_reports_rising_steps_and_saves_a_model_that_predicts(
    grow, table, houses, reports, model, label, tag
):
    saved = grow(table, f"--model-type={model}", f"--label={label}")
    assert [int(report["global_step"]) for report in reports()] == [2, 4, 6, 10, 12]
    assert float(reports()[-1][tag]) == saved.metadata["score"] == pytest.approx(saved.held_out_score(table), rel=1e-4)
    rows = {
        "town": ["köln", "Oslo"],
        "SIZE M2": [50, 150],
        "Price": [5e4, None],
        "Listed": ["2026-03-02"] * 2,
        "Sold": [1, 1],
    }
    first = saved.predict(rows)[0]
    assert first == {"Sold": 1, "Town": "Köln", "Price": pytest.approx(50_000, rel=0.1)}[label]


def test_k_fold_reports_the_mean_and_the_model_knows_its_own_fold(grow, table, reports):
    saved = grow(table, "--cv-folds=3", "--hpo-max-depth=1")
    facts = saved.metadata
    assert [report["global_step"] for report in reports()] == ["1", "2", "3"]
    assert (
        float(reports()[-1]["hpo_accuracy"]) == statistics.fmean(facts["fold_scores"])
        and len(set(facts["fold_scores"])) > 1
    )
    assert saved.held_out_score(table) == facts["score"] == facts["fold_scores"][facts["fold"]]


def test_the_predict_command_prints_safe_csv(grow, houses, tmp_path):
    (path := tmp_path / "a.csv").write_text(text_of(houses).replace("Köln", "=1+1"))
    grow(path, "--label=Town")
    lines = subprocess.check_output(["submit-predict", tmp_path / "model", path], text=True).splitlines()
    assert (lines[0], len(lines)) == ("Town", 301) and "'=1+1" in lines


def test_outputs_follow_vertex_and_trials_do_not_collide(grow, table, tmp_path, monkeypatch, capsys):
    grow(table)
    for trial in "12":
        for name, value in {
            "AIP_MODEL_DIR": tmp_path / trial,
            "CLOUD_ML_TRIAL_ID": trial,
            "CLOUD_ML_JOB_ID": "9",
        }.items():
            monkeypatch.setenv(name, str(value))
        grow(table, f"--data-output-path={tmp_path}/copies", f"--seed={trial}")
    assert [
        SavedModel(tmp_path / folder).metadata["seed"] for folder in ("model", "1", "copies/9/1", "copies/9/2")
    ] == [0, 1, 1, 2]
    monkeypatch.delenv("AIP_MODEL_DIR")
    monkeypatch.setenv("CLOUD_ML_PROJECT_ID", "1")
    grow(table)
    assert "the model will not be kept" in capsys.readouterr().out


def test_mistakes_fail_before_any_training(grow, table, monkeypatch, capsys):
    with pytest.raises(TrainerError, match="cannot write"):
        grow(table, f"--data-output-path={table}/below-a-file")
    monkeypatch.setenv("CLOUD_ML_HP_METRIC_TAG", "quality")
    with pytest.raises(InputError, match="'quality', but the trainer reports 'hpo_accuracy'"):
        grow(table)
    assert "step" not in capsys.readouterr().out


def test_a_gpu_that_cannot_be_used_is_never_passed_over(grow, table, nvml, monkeypatch):
    with pytest.raises(TrainerError, match="XGBoost is a CPU build"):
        grow(table, "--model-type=XGBoost")
    with pytest.raises(TrainerError, match="cuML does not load"):
        grow(table)
    assert grow(table, "--compute-type=CPU").metadata["device"] == "CPU"
    monkeypatch.setattr(gpus, "handles", list)
    with pytest.raises(TrainerError, match="driver library does not load"):
        grow(table)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "model",
    [
        "--model-type=RandomForest",
        "--model-type=XGBoost",
        "--model-type=RandomForest --categorical-columns=Dest",
        "--bag-folds=2 --patience=5 --hpo-max-depth=6 --hpo-subsample=0.7 --hpo-colsample=0.7",
    ],
)
def test_on_a_gpu(tmp_path, model):
    pytest.importorskip("cuml")
    task.train(
        flags.parse(["--data-name=airline-sample", *model.split(), "--compute-type=GPU", f"--job-dir={tmp_path}"])
    )
    saved = SavedModel(tmp_path)
    assert saved.metadata["device"] == "GPU"
    assert saved.held_out_score(AIRLINE_SAMPLE) == pytest.approx(saved.metadata["score"], abs=1e-3)
    assert saved.metadata["score"] > 0.74


@pytest.mark.slow
@pytest.mark.parametrize("model", ["RandomForest", "XGBoost"])
def test_three_workers_each_hold_a_third_and_match_one(model):
    args = ["--data-name=airline-sample", f"--model-type={model}", "--hpo-max-depth=8", "--max-steps=30"]
    one, three = (api.submit(Job(args=args, workers=workers), wait=True) for workers in (0, 2))
    lines = [line.text for line in api.logs(three)]
    assert sum(line.startswith("Read 20,000 rows") for line in lines) == 3
    assert sum(line.startswith("Saved the model") for line in lines) == 1
    assert three.best.value == pytest.approx(one.best.value, abs=0.005)
    assert SavedModel(three.best.output).held_out_score(AIRLINE_SAMPLE) == three.best.value


def test_workers_that_read_their_own_files_agree_on_the_encoding(houses, tmp_path):
    for town in ("Zürich", "Köln"):
        (tmp_path / f"{town}.csv").write_text(text_of([houses[0], *(row for row in houses if row[2] == town)]))
    run = api.submit(
        Job(args=[f"--data-input-path={tmp_path}", "--data-name=*.csv", "--label=Sold", "--max-steps=9"], workers=1),
        wait=True,
    )
    assert SavedModel(run.best.output).encoding.features[2].values == ["Köln", "Zürich"]
    assert run.best.value == SavedModel(run.best.output).held_out_score(*sorted(tmp_path.glob("*.csv"))) > 0.85
    assert run.best.warning is None


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["absent", "dead", "frozen"])
def test_a_lost_worker_fails_the_primary_and_does_not_hang_it(fate, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = {"workerpool0": [f"127.0.0.1:{probe.getsockname()[1]}"], "workerpool1": ["127.0.0.1:1"]}

    def start(role):
        spec = json.dumps({"cluster": cluster, "task": {"type": role, "index": 0}})
        with (tmp_path / role).open("w") as log:
            line = [*TRAINER, "--hpo-num-est=9999", "--worker-timeout=6"]
            return subprocess.Popen(
                line, env=os.environ | {"CLUSTER_SPEC": spec, "OMP_NUM_THREADS": "1"}, stdout=log, stderr=log
            )

    replicas = [start("workerpool0"), *([] if fate == "absent" else [start("workerpool1")])]
    try:
        if fate != "absent":
            until(lambda: "hpo_accuracy" in (tmp_path / "workerpool0").read_text())
            replicas[1].send_signal(signal.SIGKILL if fate == "dead" else signal.SIGSTOP)
        assert replicas[0].wait(60) == 1
        assert "machine" in (tmp_path / "workerpool0").read_text().rpartition("submit-trainer:")[2]
    finally:
        for replica in replicas:
            replica.kill()
            replica.wait()


def test_a_forests_early_scores_do_not_depend_on_its_final_size(grow, reports):
    curves = set()
    for trees in (11, 12, 13):
        grow(AIRLINE_SAMPLE, "--label=ArrDelayBinary", "--sample=0.2", "--hpo-max-depth=17", f"--max-steps={trees}")
        curves.add(tuple(report["hpo_accuracy"] for report in reports()[-5:-1]))
    assert len(curves) == 1


@pytest.mark.parametrize("model", ["RandomForest", "XGBoost"])
@pytest.mark.parametrize("label", ["Sold", "Town"])
def test_probabilities_agree_with_the_answers(grow, table, model, label):
    saved = grow(table, f"--model-type={model}", f"--label={label}")
    rows = saved.probabilities(table)
    assert [sum(row) for row in rows] == pytest.approx([1] * 300, abs=1e-4)
    for answer, row in zip(saved.predict(table), rows, strict=True):
        assert row[saved.classes.index(answer)] == pytest.approx(max(row), abs=1e-5)


def test_rows_may_be_dicts_and_ids_are_kept_but_not_learnt(grow, houses, tmp_path, capsys):
    rows = [[f"h-{number}" if number else "Id", *row] for number, row in enumerate(houses)]
    (path := tmp_path / "a.csv").write_text(text_of(rows))
    saved, row = grow(path), {"Size m2": 190, "Price": 190_000, "Town": "Zürich", "Listed": "2026-03-02"}
    assert "Leaving out 'Id'" in capsys.readouterr().out
    assert saved.predict(row) == saved.predict([row]) == [1]
    with pytest.raises(InputError, match="a list of rows as dicts"):
        saved.predict([1, 2])
    command = ["submit-predict", tmp_path / "model", path, "--keep=Id", "--probabilities"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines[0] == "Id,Sold,P(0),P(1)" and lines[300].startswith("h-300,")
