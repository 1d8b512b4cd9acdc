"""The first release's own code, taken from git, leaves jobs and runs trials for today's to carry on."""

import os
import subprocess

import pytest

from submitter import api, paths
from tests.fakes import machines
from tests.fakes.google import PROJECT
from tests.helpers import IMAGE, PROGRAM, ROOT, search, until

FIRST_RELEASE = "ed267c1"
PLAIN_PROGRAM = PROGRAM.partition("with tempfile")[0].replace("from submit_trainer.runtime import storage", "")


@pytest.fixture
def released(tmp_path):
    """The PYTHONPATH under which a process runs it."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", FIRST_RELEASE, "submitter", "trainer"], capture_output=True)
    if archive.returncode:
        pytest.skip("the first release is not in this checkout's history")
    (folder := tmp_path / "released").mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return os.pathsep.join([str(folder), str(folder / "trainer"), os.environ["PYTHONPATH"]])


@pytest.mark.slow
def test_its_interrupted_steered_search_resumes_with_its_own_image(cli, google, released, monkeypatch):
    monkeypatch.setattr(machines, "WRAPPER", ["env", f"PYTHONPATH={released}", *machines.WRAPPER])
    google.vertex.preemptions, google.vertex.start_up = 1, 100
    tuning = search(engine="steered", max_trials=3, parallel_trials=2)
    config = cli.config("--steps=30", program=PLAIN_PROGRAM, image=IMAGE, project=PROJECT, search=tuning)
    supervisor = cli.start("train", "--config", config, env=os.environ | {"PYTHONPATH": released})
    until(lambda: len(google.vertex.jobs) >= 3)
    supervisor.kill()
    supervisor.wait()
    assert api.status("demo").state == "interrupted" and api.status("demo").provenance.version is None

    run = api.wait("demo")
    assert [(trial.state, len(trial.measurements)) for trial in run.trials] == [("succeeded", 30)] * 3
    assert all(trial.value == pytest.approx(trial.parameters["x"]) for trial in run.trials)
    assert sorted(run.trial_jobs) == [made.number for made in google.vertex.jobs.values()] and len(run.trial_jobs) == 4
    billed = sum(made.billed_seconds for made in google.vertex.jobs.values())
    assert run.spend_usd(0) == pytest.approx(billed * run.hourly_usd / 3600)
    assert api.status("demo") == run


def test_its_supervisor_in_the_background_is_not_disturbed_by_the_upgrade(cli, released):
    gate = cli.folder / "gate"
    program = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)\n{PLAIN_PROGRAM}"
    config = cli.config(program=program, search=search(max_trials=2))
    supervisor = cli.start("train", "--config", config, env=os.environ | {"PYTHONPATH": released})
    until(lambda: any(paths.home().glob("jobs/*/output/1")))
    cli("train", "--config", cli.write("other.json", {"command": ["true"]}))
    gate.touch()
    assert supervisor.wait(60) == 0
    assert [trial.state for trial in api.status("demo").trials] == ["succeeded"] * 2
