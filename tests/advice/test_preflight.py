from pathlib import Path

import pytest

from submitter import Job, api
from submitter.advice.preflight import preflight
from submitter.listener import Listener
from tests.fakes.google import BUCKET, PROJECT
from tests.helpers import EXAMPLES, search

SCRIPT = """
import argparse, os, hypertune
parser = argparse.ArgumentParser()
parser.add_argument("--x", type={kind})
parser.parse_args()
hypertune.HyperTune().report_hyperparameter_tuning_metric("{tag}", 0.5, 1)
folder = os.environ["AIP_MODEL_DIR"]
{save}
"""
PLAIN = "os.makedirs(folder, exist_ok=True); open(folder + 'model', 'w').write('x')"
MOUNTED = "folder = folder.replace('gs://', '/gcs/'); " + PLAIN


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.docker)])
def backend(request):
    if request.param == "docker":
        request.getfixturevalue("engine")
    return request.param


def checks_of(cli, backend="local", kind="float", tag="score", save=MOUNTED):
    tuning = search(parameters={"x": {"type": "discrete", "values": [32, 64]}})
    job = api.load(cli.config(program=SCRIPT.format(kind=kind, tag=tag, save=save), search=tuning)).job
    return {check.name: f"{check.result}: {check.detail}" for check in preflight(job, backend, 60, Listener())}


@pytest.mark.parametrize(
    ("save", "expected"),
    [
        (MOUNTED, "ok: "),
        (PLAIN, "warning: the program treats AIP_MODEL_DIR as a local path."),
        (
            "open(folder + 'model', 'w').write('x')",
            "warning: the program treats AIP_MODEL_DIR as a local path, and fails",
        ),
        ("pass", "warning: nothing was saved"),
    ],
    ids=["mounted", "plain", "no folder", "nothing"],
)
def test_where_outputs_land(cli, backend, save, expected):
    checks = checks_of(cli, backend, save=save)
    assert checks["outputs"].startswith(expected) and ("/gcs/" in checks["outputs"] or save == MOUNTED)
    assert (checks["flags"], checks["metric"]) == ("ok: accepted --x=32.0", "ok: score = 0.5")
    assert [path.name for path in (cli.folder / "code").iterdir()] == ["task.py"]


def test_a_flag_that_does_not_parse_and_a_wrong_tag_fail(cli):
    assert "x: {type: integer, values: [32, 64]}" in checks_of(cli, kind="int")["flags"]
    assert checks_of(cli, tag="acc")["metric"] == "failed: the job waits for 'score', but the program reports 'acc'."
    assert "failed  metric" in cli("preflight", "--config", "job.json", code=1).stdout


def test_the_example_passes_and_leaves_no_job(cli):
    assert [check["result"] for check in cli.json("preflight", "--config", EXAMPLES / "example.json")] == ["ok"] * 3
    assert cli.json("list") == []


def test_with_a_project_the_bucket_inputs_and_repository_are_checked(google):
    google.blob(f"gs://{BUCKET}/rows-old.csv").upload_from_string("x")
    job = Job(project=PROJECT, command=["true"], inputs={"data": f"gs://{BUCKET}/rows"})

    def results():
        return [(check.name, check.result) for check in preflight(job, "local", 60, Listener())][:3]

    assert results() == [("bucket", "ok"), ("inputs", "failed"), ("repository", "failed")]
    google.blob(f"gs://{BUCKET}/rows/a.csv").upload_from_string("x")
    google.repositories.add(f"projects/{PROJECT}/locations/us-central1/repositories/submit")
    google.storage.buckets[BUCKET]["location"] = "US"
    assert results() == [("bucket", "failed"), ("inputs", "ok"), ("repository", "ok")]


def test_a_legacy_job_dir_is_local_in_a_run_and_caught_in_a_preflight(cli, backend):
    program = "import os, sys; folder = sys.argv[1].partition('=')[2] + '/own-'; " + PLAIN
    config = cli.config("--job-dir=gs://bucket/out", program=program, output="gs://bucket/out")
    said = cli("train", "--config", config, "--backend", backend).stdout
    assert "Model: none was saved" in said
    assert (Path(cli.json("status", "demo")["best"]["output"]).parent / "own-model").exists()
    assert "treats --job-dir or" in cli("preflight", "--config", config, "--backend", backend).stdout
    assert [path.name for path in (cli.folder / "code").iterdir()] == ["task.py"]


UNAWARE = r"""
import json, os, sys, time
folder = time.strftime("runs/%Y-%m-%d_%H-%M-%S") + f"-{os.getpid()}"
os.makedirs(folder)
for epoch in (1, 2):
    print(f"Epoch {epoch}/2 took 3.5s  train accuracy: 0.9{epoch}  val_loss=0.{epoch}")
    {report}
open(f"{folder}/model.pt", "w").write("weights")
open("train.log", "w").write("a long log" * 99)
"""


@pytest.mark.parametrize(
    "report",
    [
        r"""print(f"\x1b[1mvalidation acc\x1b[0m: {epoch / 4}")""",
        r"""print(f"val Loss: 0.1 Acc: {epoch / 4}\ntrain Loss: 0.1 Acc: 0.99")""",
        r"""print({"eval_accuracy": epoch / 4, "epoch": epoch})""",
        r"""print(f"│   test/acc   │   {epoch / 4}   │")""",
        r"""json.dump({"test": {"acc": epoch / 4}}, open(f"{folder}/scores.json", "w"))""",
    ],
)
def test_what_preflight_says_to_paste_tunes_the_program(cli, backend, report):
    if backend == "docker" and "json" not in report:
        pytest.skip("one case shows that a container's files are seen")
    cli.write("code/task.py", UNAWARE.replace("{report}", report))
    text = f"name: demo\nsource: code\ncommand: python task.py\nsearch: {search(metric='accuracy', max_trials=1)}\n"
    said = cli("preflight", "--config", cli.write("job.yaml", text), "--backend", backend, code=1).stdout
    blocks = [block for block in said.split("\n\n") if block.startswith(("metrics:", "outputs:"))]
    job = cli.json("train", "--config", cli.write("job.yaml", text + "\n".join(blocks)), "--backend", backend)
    assert job["best"]["value"] == 0.5
    assert [path.name for path in Path(job["best"]["output"]).rglob("*.*")] == ["model.pt"]
    assert {check["result"] for check in cli.json("preflight", "--config", "job.yaml", "--backend", backend)} == {"ok"}


ARGPARSE = "import argparse; p = argparse.ArgumentParser(allow_abbrev=False); p.add_argument({}); p.parse_args()"


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        ("import hydra; hydra.main(version_base=None)(lambda config: None)()", 'flag_style: "{{name}}={{value}}"'),
        (ARGPARSE.format("'--use-bias', action='store_true'"), "use-bias: {type: switch}"),
        (ARGPARSE.format("'--use_bias'"), "rename the parameter use-bias to use_bias"),
    ],
)
def test_a_refused_flag_gets_a_change_to_the_config(cli, program, advice):
    tuning = search(parameters={"use-bias": {"type": "categorical", "values": ["true", "false"]}})
    assert advice in cli("preflight", "--config", cli.config(program=program, search=tuning), code=1).stdout


def test_the_advice_for_a_model_that_would_be_lost_keeps_it(cli):
    assert checks_of(cli, save=PLAIN)["outputs"].endswith('env: {AIP_MODEL_DIR: "{{model_dir}}/"}')
    job = api.load(cli.folder / "job.json", {"env.AIP_MODEL_DIR": "{{model_dir}}/"}).job
    assert {check.result for check in preflight(job, "local", 60, Listener())} == {"ok"}
