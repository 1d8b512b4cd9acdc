import json
import os
import pty
import subprocess
import sys

import pytest

import submitter
from submitter.cli.main import VERBS
from tests.fakes.google import PROJECT
from tests.helpers import EXAMPLES, IMAGE, search

HEAVY = ("google.cloud", "google.auth", "docker", "optuna", "xgboost", "numpy", "pyarrow", "tensorflow")


def test_init_never_overwrites(cli):
    cli("init", "new/folder")
    mine = cli.write("new/folder/example.json", "mine")
    assert "exists already" in cli("init", "new/folder", code=2).stderr
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    "words", [["--help"], ["validate", "--config", EXAMPLES / "example.json"], ["status", "demo"], ["list"]]
)
def test_light_commands_load_no_heavy_package(cli, words, monkeypatch):
    cli("train", "--config", cli.config())
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = cli(*words)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & set(HEAVY)
    assert "\x1b" not in done.stdout and (words != ["--help"] or all(verb in done.stdout for verb in VERBS))


def test_errors_have_no_traceback_without_debug(cli):
    assert "there is no job 'nope'" in cli("status", "nope", code=2).stderr
    assert "takes NAME=VALUE" in cli("validate", "--config", "x", "--set", "oops", code=2).stderr
    assert "Traceback" in cli.start("status", "nope", "--debug").communicate()[1]


def test_convert_puts_the_config_on_stdout_and_each_change_on_stderr(cli):
    legacy = cli.write("old.yaml", "trainingInput: {scaleTier: BASIC_GPU, region: us-east1}")
    done = cli("convert", "--config", legacy, "--to", "vertex", "--image", IMAGE)
    assert (
        json.loads(done.stdout)["jobSpec"]["workerPoolSpecs"][0]["machineSpec"]["acceleratorType"] == "NVIDIA_TESLA_T4"
    )
    assert "swapped 1 K80 for 1 T4" in done.stderr and "region: us-east1 goes in the request's URL" in done.stderr
    assert "K80 was retired" in cli("train", "--config", legacy, "--image", IMAGE, "--dry-run", code=2).stderr


@pytest.mark.parametrize(("answer", "jobs"), [(b"n\n", 0), (b"y\n", 1)])
def test_a_terminal_is_asked_before_money_is_spent(cli, google, answer, jobs):
    ours, theirs = pty.openpty()
    process = cli.start("train", "--config", cli.config(image=IMAGE, project=PROJECT), stdin=theirs, stderr=theirs)
    shown = b""
    while b"Go on?" not in shown:
        shown += os.read(ours, 4096)
    assert PROJECT.encode() in shown and b"an hour" in shown and b"Worst case" in shown and not google.vertex.jobs
    os.write(ours, answer)
    assert (process.wait(60), len(google.vertex.jobs)) == (1 - jobs, jobs)
    os.close(ours)
    os.close(theirs)


def test_shell_completion():
    variables = {"_SUBMIT_COMPLETE": "complete_bash", "COMP_WORDS": "submit pre", "COMP_CWORD": "1"}
    assert subprocess.check_output(["submit"], env=os.environ | variables, text=True).split() == ["preflight"]


def test_the_public_api(cli):
    config = submitter.load(cli.config(search=search()), {"search.max_trials": 2, "spot": True})
    assert submitter.render(config)["trialJobSpec"]["scheduling"] == {"strategy": "SPOT"}
    run = submitter.wait(submitter.submit(config))
    assert submitter.best_trial("demo").value == max(trial.value for trial in run.trials)
    assert (submitter.fetch(run, cli.folder / "out") / "model.json").exists()
    assert all(hasattr(submitter, name) for name in submitter.__all__)
    with pytest.raises(submitter.ConfigError, match="takes no T4"):
        submitter.submit(submitter.Job(command=[sys.executable], machine="e2-standard-4", accelerator="T4"))


def test_a_search_for_the_highest_error_is_refused(cli):
    tuning = search(metric="hpo_rmse", parameters={"hpo-max-depth": {"type": "integer", "min": 1, "max": 2}})
    config = cli.write("job.json", {"args": ["--data-name=airline-sample", "--label=Distance"], "search": tuning})
    assert "Set `goal: minimize`" in cli("validate", "--config", config, code=2).stderr
    cli("validate", "--config", config, "--set", "search.goal=minimize")


def test_the_trainers_notes_show_once_and_a_repeated_failure_is_not_spelled_out_twice(cli):
    program = "from submit_trainer.runtime.structured import note; note('Leaving out x'); import absent"
    done = cli("train", "--config", cli.config(program=program, search=search()), code=1)
    assert done.stderr.splitlines().count("Leaving out x") == done.stderr.count("installs nothing") == 1
    assert "as trial 1" in done.stderr


@pytest.mark.slow
def test_from_best_takes_no_search_settings(cli):
    cli("train", "--config", cli.config(search=search(max_trials=1), accelerator="T4"))
    assert "--warm-start" in cli("train", "--from-best", "demo", "--set", "search.max_trials=3", code=2).stderr
    said = cli("train", "--from-best", "demo").stderr
    assert said.startswith("Backend: local (as the search)") and "Note: the job: accelerator" in said


def test_an_option_given_twice_is_not_dropped_in_silence(cli):
    first, second = (cli.write(f"{name}.json", {"command": ["true"]}) for name in "ab")
    said = cli("validate", "-c", first, "-c", second, "--set", "spot=true", "--set", "spot=false").stderr
    assert f"--config is given 2 times, and only the last counts: {second}" in said and "--set spot" in said
    assert "Warning" not in cli("validate", "-c", first, "--set", "spot=true", "--set", "name=b").stderr


@pytest.mark.parametrize(("file", "keys"), [("a.json", {"name": "café 模型"}), ("café 模型.json", {})])
def test_convert_loses_nothing_in_an_ascii_locale(cli, monkeypatch, file, keys):
    config = cli.write(file, {"command": ["true"]} | keys)
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    assert json.loads(cli("convert", "-c", config).stdout)["name"] == "café 模型"


def test_help_groups_the_verbs_by_task_and_cuts_none_short(cli):
    text = cli("--help").stdout
    assert text.partition("Run a job:\n")[2].split()[0] == "train"
    assert all(f"\n  {verb} " in text for verb in VERBS) and "...\n" not in text.partition("\n")[2]
