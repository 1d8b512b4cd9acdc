"""What the wrapper does for an unchanged program, beyond what every backend shares."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from submit_trainer.runtime import gpus
from submitter import api
from submitter.backends.local import gpu_shares
from tests.fakes.google import BUCKET, PROJECT
from tests.fakes.libraries import needs_gcc
from tests.fakes.nvml import FakeCards
from tests.helpers import EXAMPLES, IMAGE, ROOT, Told, processes_of, search, until

SCORE = {"score": {"pattern": r"score (\S+)"}}
SLOW = """
import sys, time
from tensorboardX import SummaryWriter
events, rows = SummaryWriter("runs", flush_secs=0.1), open("log.csv", "w", buffering=1)
rows.write("step,rows\\n1,0.5\\n2,0.")
events.add_scalar("events", 0.25, 1)
events.flush()
sys.stdout.write("\\rscore 0.75\\rscore 0.")
open("model.pt", "w").write("so far")
time.sleep(600)
"""


def test_metrics_arrive_while_it_runs_but_never_half_written_and_a_cancel_keeps_the_outputs(cli):
    metrics = SCORE | {"rows": {"file": "log.csv"}, "events": {"tensorboard": "events"}}
    job = cli.json("train", "--config", cli.config(program=SLOW, metrics=metrics, outputs=["model.pt"]), "--no-wait")
    until(lambda: [len(trial.metrics) for trial in api.status(job["id"]).trials] == [3])
    cli("cancel", job["id"])
    (trial,) = api.status(job["id"]).trials
    assert (trial.state, trial.metrics) == ("stopped", {"score": 0.75, "rows": 0.5, "events": 0.25})
    assert Path(trial.output, "model.pt").read_text() == "so far" and not processes_of(job["id"])


def test_early_stopping_works_on_printed_lines(cli):
    program = """
import sys, time
x = int(sys.argv[1].partition("=")[2])
for step in range(1, 21):
    print("score", x * step)
    time.sleep(0.02 if x > 1 else 5 if step > 10 else 0.2)
"""
    grid = {"x": {"type": "integer", "values": [1, 5, 6, 7, 8, 9]}}
    tuning = search(parameters=grid, max_trials=6, algorithm="grid", early_stopping=True, parallel_trials=2)
    job = cli.json("train", "--config", cli.config(program=program, metrics=SCORE, search=tuning))
    assert {trial["parameters"]["x"]: trial["state"] for trial in job["trials"]}[1] == "stopped"


@needs_gcc
@pytest.mark.skipif(not shutil.which("stdbuf"), reason="there is no stdbuf")
def test_a_c_program_does_not_hold_its_output_back(cli):
    code = cli.write("code/a.c", '#include <stdio.h>\n#include <unistd.h>\nint main() { puts("score 3"); sleep(600); }')
    subprocess.run(["gcc", code, "-o", code.with_name("train")], check=True)
    job = cli.json("train", "--config", cli.config(command=["./train"], metrics=SCORE), "--no-wait")
    until(lambda: [trial.value for trial in api.status(job["id"]).trials] == [3])
    cli("cancel", job["id"])


@pytest.mark.slow
def test_a_pattern_that_backtracks_for_ever_fails_its_trial(cli):
    program = "import time\nwhile True: print('a' * 60 + '!'); time.sleep(0.01)"
    config = cli.config(program=program, metrics={"score": {"pattern": r"^(a|aa)+(\d*)$"}}, search=search(max_trials=1))
    assert "is too slow" in cli.json("train", "--config", config, code=1)["reason"]


def test_a_trial_has_its_own_folder_with_the_data_around_it(cli):
    program = """
import os, sys
assert open("../data/rows").read() == "above" and os.path.getsize("big.bin") == 2**29 and os.path.isdir("empty")
assert open("pictures/7.txt").read() == "7" and open("notes.txt").read() == "kept"
for name in ("notes.txt", "pictures/cache", "../beside", "../data/rows", "saved/model.pt"):
    open(name, "a").write("+")
"""
    for name, text in {"data/rows": "above", "code/notes.txt": "kept", "elsewhere/model.pt": "old"}.items():
        cli.write(name, text)
    for number in range(2001):
        cli.write(f"code/pictures/{number}.txt", str(number))
    os.truncate(cli.write("code/big.bin", ""), 2**29)
    (cli.folder / "code/empty").mkdir()
    (cli.folder / "code/saved").symlink_to("../elsewhere")
    config = cli.config(program=program, outputs=["saved/model.pt", "big.bin.gz", "task.py"])
    (trial,) = cli.json("train", "--config", config)["trials"]
    folder = Path(trial["output"]).parent
    kept = {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert kept == {"model.pt": "old+", "notes.txt": "kept+", "beside": "+", "rows": "above+"}
    assert (cli.folder / "data/rows").read_text() == "above"
    assert (cli.folder / "code/notes.txt").read_text() == "kept"
    assert (cli.folder / "elsewhere/model.pt").read_text() == "old"
    for said in ("nothing that matches the output big.bin.gz", "task.py was there before", "pictures changed while"):
        assert said in trial["warning"]


def test_without_outputs_a_trial_runs_in_the_source_folder(cli):
    cli("train", "--config", cli.config(program="open('made', 'w'); print('score 1')", metrics=SCORE))
    assert (cli.folder / "code/made").exists()


def test_trials_that_write_in_one_source_folder_at_once_are_warned_of(cli):
    program, tuning = "open('best.json', 'w'); print('score 1')", search(max_trials=2, parallel_trials=2)
    said = cli("train", "--config", cli.config(program=program, metrics=SCORE, search=tuning)).stderr
    assert said.count("share the source folder, and best.json") == 1


@pytest.mark.slow
def test_checkpoints_come_back_from_a_bucket_that_is_not_mounted(cli, google):
    google.blob(f"gs://{BUCKET}/out/checkpoints/deep/state").upload_from_string("epoch 3")
    program = "import sys; print('found', open(sys.argv[1] + '/deep/state').read())"
    base = {"baseOutputDirectory": {"outputUriPrefix": f"gs://{BUCKET}/out"}}
    config = cli.config("{{checkpoint_dir}}", program=program, project=PROJECT, image=IMAGE, vertex=base)
    cli("train", "--config", config, "--wait")
    assert "found epoch 3" in cli("logs", "demo").stdout


@pytest.mark.slow
def test_a_search_whose_trials_all_tie_says_so(cli):
    done = cli("train", "--config", cli.config(program="print('score 1')", metrics=SCORE, search=search(max_trials=2)))
    assert "all 2 trials tie at 1" in done.stdout and "tie" in cli.json("status", "demo")["warning"]
    assert "trials tie" in Path(cli("report", "demo").stdout.strip()).read_text()


def test_flags_reach_the_program_at_the_end_of_a_shell_script(cli):
    config = cli.config("--steps=1", command=["bash", "-c", "echo hi && python task.py"], search=search(max_trials=2))
    trials = cli.json("train", "--config", config)["trials"]
    assert [trial["value"] for trial in trials] == [trial["parameters"]["x"] for trial in trials]


@pytest.fixture
def three_cards(monkeypatch):
    nvml = FakeCards(3)
    for number, card in enumerate(nvml.cards):
        card.percent = 10 * number
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setattr(gpus, "attached", lambda *_: True)
    monkeypatch.setattr("submit_trainer.runtime.environment.cores", lambda: 8)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


WAITS_FOR_THE_OTHERS = """
import os, sys, time
open(f"{sys.argv[1]}/{os.environ['CLOUD_ML_TRIAL_ID']}", "w").write(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
while len(os.listdir(sys.argv[1])) < int(sys.argv[2]):
    time.sleep(0.05)
print("score 1")
"""


@pytest.mark.parametrize(
    ("trials", "shell", "keys", "expected"),
    [
        (3, None, {}, ["0", "1", "2"]),
        (2, "2,0", {"accelerator": "T4"}, ["2", "0"]),
        (4, None, {}, ["0", "1", "2", "0"]),
        (2, None, {"accelerator": {"type": "T4", "count": 2}}, ["0,1", "0,2"]),
        (1, None, {}, ["all"]),
        (2, None, {"env": {"CUDA_VISIBLE_DEVICES": "1"}}, ["1", "1"]),
    ],
)
def test_parallel_trials_get_gpus_of_their_own(cli, three_cards, monkeypatch, trials, shell, keys, expected):
    if shell:
        monkeypatch.setenv(gpu_shares.VISIBLE, shell)
    (seen := cli.folder / "seen").mkdir()
    tuning = search(max_trials=trials, parallel_trials=trials)
    config = cli.config(str(seen), trials, program=WAITS_FOR_THE_OTHERS, metrics=SCORE, search=tuning, **keys)
    run = api.submit(api.load(config), wait=True, listener=(told := Told()))
    assert [(seen / str(trial.id)).read_text() for trial in run.trials] == expected
    assert ("are shared evenly" in told.text) == (sum(len(each.split(",")) for each in expected) > 3)
    if trials == 3:  # each is measured on its own card
        assert [round(10 * each.usage["gpu_seconds"] / each.usage["seconds"]) for each in run.trials] == [0, 1, 2]


TORCH_PYTHONS = [Path(sys.prefix), ROOT / ".venv-torch"]


def test_the_pytorch_example_trains_on_two_machines(cli, monkeypatch):
    environment = next((each for each in TORCH_PYTHONS if (each / "bin/torchrun").exists()), None)
    if environment is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PyTorch is not installed; .ci/run installs it")
    monkeypatch.setenv("VIRTUAL_ENV", str(environment))
    monkeypatch.setenv("PATH", f"{environment}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    settings = ("search.max_trials=1", "search.parameters.rate.min=0.01", "search.parameters.rate.max=0.02")
    job = cli.json("train", "--config", EXAMPLES / "pytorch/job.yaml", *(f"--set={each}" for each in settings))
    assert job["best"]["value"] > 0.7 and "process 2 of 2" in cli("logs", job["id"]).stdout
    assert os.listdir(job["best"]["output"]) == ["model.pt"]
    assert json.loads(cli("train", "--config", EXAMPLES / "pytorch/job.yaml", "--dry-run").stdout)["trialJobSpec"]
