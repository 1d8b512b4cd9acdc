"""From a table to a judged model, through the commands."""

import json
import subprocess

import numpy as np
import pandas
import pytest

from submit_trainer.predict import SavedModel
from submit_trainer.tables.doubts import Doubts
from submit_trainer.training import flags
from submitter import Job, api
from submitter.advice import table_config
from submitter.advice.table_survey import Survey
from submitter.formats import load
from submitter.search.suggestions import Suggestions
from tests.fakes.google import PROJECT
from tests.helpers import IMAGE, search

ROWS = 1500


@pytest.fixture
def loans(cli):
    random = np.random.default_rng(0)
    table = pandas.DataFrame({"<b>debt": random.normal(size=ROWS), "town": random.choice(list("ABC"), ROWS)})
    table["Status"] = np.where(table["<b>debt"] + random.normal(size=ROWS) / 2 > 1.7, "bad", "good")
    table.to_csv(cli.folder / "loans.csv", index=False)
    return table


def options_in(path):
    job = load.load(path, {}, {}).job
    return job, flags.parse(job.args)


@pytest.mark.slow
def test_from_a_table_to_a_model_of_every_row(cli, loans):
    loans[:1000].to_csv(cli.folder / "loans.csv", index=False)
    loans[1000:].to_csv(cli.folder / "untouched.csv", index=False)
    assert "submit train --config loans.yaml" in cli("init", "--data", "loans.csv", "--label", "status").stdout
    job = cli.json("train", "--config", "loans.yaml", "--set", "search.max_trials=2")
    assert (job["name"], job["metric"], job["trials"][0]["parameters"]["hpo-max-depth"]) == (
        "loans",
        "average_precision",
        6,
    )
    assert job["best"]["value"] > 3 * job["trials"][0]["metrics"]["baseline_average_precision"]
    assert cli("logs", "loans").stdout.count("as an earlier trial encoded it") == 1
    page = (cli.folder / cli("report", "loans").stdout.strip()).read_text()
    assert all(part in page for part in ("Feature importance", "Confusion matrix", "ROC curve", "&lt;b&gt;debt"))
    assert "<b>debt" not in page

    final = cli.json("train", "--from-best", "loans", "--all-rows")
    cli("fetch", final["id"], "--output", "model")
    facts = SavedModel(cli.folder / "model").metadata
    assert facts["parameters"]["all_rows"] and facts["score"] == job["best"]["value"]
    scores = json.loads(
        subprocess.check_output(["submit-predict", "model", "untouched.csv", "--score"], cwd=cli.folder)
    )
    assert scores["f1"] > 0.4


@pytest.mark.slow
def test_the_report_of_a_regression_shows_its_residuals(cli, loans):
    cli.write("one.json", {"args": ["--data-input-path=loans.csv", "--label=<b>debt", "--max-steps=4"]})
    cli("train", "--config", "one.json")
    page = (cli.folder / cli("report", "one").stdout.strip()).read_text()
    assert "Residuals of a sample" in page and "Confusion matrix" not in page


def test_init_deals_with_ids_and_time_order_and_tells_of_a_leak(cli, loans):
    more = {"loan, id": np.arange(ROWS) * 37 % 1511, "day": pandas.date_range("2020-01-01", periods=ROWS)}
    loans.assign(**more, fee=loans["<b>debt"] * 2).to_csv(cli.folder / "Q1: #2.csv.gz", index=False)
    told = cli("init", "configs", "--data", "Q1: #2.csv.gz", "--label", "<b>debt").stderr
    job, options = options_in(path := cli.folder / "configs/Q1: #2.yaml")
    assert (job.name, job.search.metric, job.search.goal) == ("Q1: #2", "rmse", "minimize")
    assert (options.task, options.split, options.ignore_columns) == ("regression", "time:day", "loan  id")
    assert "an id or a row number: loan, id." in told and "time order by 'day'" in told
    assert "'fee' alone gives the label away" in told and "'fee' alone gives" in path.read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--data=loans.csv"], "both --data FILE and --label"),
        (["--data=loans.csv", "--label=staus"], "Did you mean 'Status'?"),
        (["--data=loans.csv", "--label=Status", "--metric=rmse"], "rmse needs numbers"),
        (["--data=loans.csv", "--label=Status", "--metric=lift"], "is one of accuracy"),
        (["--data=absent.csv", "--label=Status"], "there is no file at"),
    ],
)
def test_init_writes_nothing_for_a_mistake(cli, loans, words, cause):
    assert cause in cli("init", *words, code=2).stderr and not list(cli.folder.glob("*.yaml"))


def test_init_looks_for_the_rare_class_though_it_is_0(cli, loans):
    loans.assign(Status=(loans.Status == "good").astype(int)).to_csv(cli.folder / "loans.csv", index=False)
    cli("init", "--data=loans.csv", "--label=Status")
    assert options_in(cli.folder / "loans.yaml")[1].positive_class == "0"


def test_init_never_overwrites(cli, loans):
    mine = cli.write("loans.yaml", "mine")
    assert "exists already" in cli("init", "--data=loans.csv", "--label=Status", code=2).stderr
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("rows", [10, 10**4, 10**6, 10**9])
@pytest.mark.parametrize("classes", [0, 2, 500])
def test_a_table_of_any_size_gets_a_valid_config(tmp_path, rows, classes):
    sizes = {str(code): 1 for code in range(classes)}
    found = Survey("y", None, rows, 30, sizes, True, False, Doubts([], [], None, 0), [])
    (path := tmp_path / "a.yaml").write_text(table_config.text(found, "gs://demo/a.csv", tmp_path))
    job, options = options_in(path)
    assert (job.name, options.model_type) == ("a", "XGBoost") and (rows < 10**6 or options.bag_folds == 1)
    assert rows < 10**9 or "--sample=0.00" in next(table_config.decisions(found))


@pytest.mark.parametrize(
    ("args", "metric", "cause"),
    [
        (["--label=staus"], "auc", "Did you mean 'Status'?"),
        (["--label=Status", "--split=group:twn"], "auc", "Did you mean 'town'?"),
        (["--label=Status"], "rmse", "rmse needs numbers"),
        (["--label=Status"], "precision", "one of accuracy, auc"),
    ],
)
def test_validate_opens_the_table(cli, loans, args, metric, cause):
    space = {"hpo-max-depth": {"type": "integer", "min": 2, "max": 4}}
    cli.write(
        "a.json", {"args": ["--data-input-path=loans.csv", *args], "search": search(metric=metric, parameters=space)}
    )
    assert cause in cli("validate", "--config", "a.json", code=2).stderr


@pytest.mark.slow
def test_all_rows_needs_a_winner_of_our_trees(cli):
    config = cli.config(search=search(max_trials=1))
    assert "goes with --from-best" in cli("train", "--config", config, "--all-rows", code=2).stderr
    cli("train", "--config", config)
    assert "is for the built-in trainer" in cli("train", "--from-best", "demo", "--all-rows", code=2).stderr


@pytest.mark.slow
def test_a_validation_file_travels_to_vertex(cli, loans, google):
    (cli.folder / "data").mkdir()
    loans[:1200].to_csv(cli.folder / "data/early.csv", index=False)
    loans[1200:].to_csv(cli.folder / "data/late.csv", index=False)
    args = [
        "--data-input-path=data",
        "--validation-path=data/late.csv",
        "--label=Status",
        "--metric=auc",
        "--max-steps=4",
    ]
    cli.write("a.json", {"args": ["--train", "--do-hpo", *args], "image": IMAGE})
    job = cli.json("train", "--config", "a.json", "--project", PROJECT, "--yes", "--wait")
    facts = api.model_facts(api.status(job["id"]))
    assert (facts["held_out"]["rows"], facts["warnings"]) == (300, [])


def test_only_the_first_trial_takes_the_first_values():
    space = {
        "x": {"type": "double", "min": 1, "max": 9, "first": 2.5},
        "kind": {"type": "categorical", "values": ["1", "2"], "first": 2},
        "free": {"type": "integer", "min": 1, "max": 3},
    }
    suggestions = Suggestions(Job(search=search(parameters=space)).search)
    first, second = suggestions.ask(1), suggestions.ask(2)
    assert (first["x"], first["kind"]) == (2.5, "2") and first["free"] in (1, 2, 3) and second["x"] != 2.5
    with pytest.raises(Exception, match="first is 10, which this parameter never takes"):
        Job(search=search(parameters={"x": space["x"] | {"first": 10}}))


@pytest.mark.slow
@pytest.mark.parametrize("place", [pytest.param("docker", marks=pytest.mark.docker), "packed"])
def test_trials_share_the_encoded_table_in_containers_and_on_a_packed_machine(cli, loans, request, place):
    request.getfixturevalue("engine" if place == "docker" else "google")
    space = {"hpo-max-depth": {"type": "integer", "min": 2, "max": 9}}
    job = {
        "args": ["--do-hpo", "--data-input-path=loans.csv", "--label=Status", "--max-steps=4"],
        "search": search(metric="auc", max_trials=3, parameters=space, engine="packed"),
    }
    where = {"backend": "docker", "image": "cpu"} if place == "docker" else {"project": PROJECT, "image": IMAGE}
    run = api.submit(api.load(cli.write("a.json", job | where)), wait=True)
    assert sum("as an earlier trial encoded it" in line.text for line in api.logs(run)) == 2
    assert api.model_facts(run)["score"] == pytest.approx(run.best.value)
