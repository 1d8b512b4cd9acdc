"""The product as others get it: installed from a wheel or a git URL, outside the checkout."""

import json
import subprocess

import pytest

from tests import installing
from tests.fakes.google import PROJECT
from tests.helpers import ROOT

QUICK = ("--set", "search.max_trials=2", "--set", "args.4=--sample=0.1", "--json", "--wait")


@pytest.fixture
def install(tmp_path):
    def install_it(how):
        target = f"git+file://{ROOT}"
        if how == "wheel":
            installing.pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
            target = next(tmp_path.glob("submit-*.whl"))
        elif not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        commands = installing.install(target, tmp_path / "venv")
        return lambda *words: subprocess.check_output([commands / "submit", *words], cwd=tmp_path, text=True)

    return install_it


@pytest.mark.slow
def test_from_a_git_url_init_then_train(install):
    submit = install("git")
    submit("init")
    assert json.loads(submit("train", "--config", "example.json", *QUICK))["state"] == "succeeded"


def test_from_a_wheel_init_then_train(install):
    submit = install("wheel")
    submit("init")
    assert json.loads(submit("train", "--config", "example.json", *QUICK))["state"] == "succeeded"


@pytest.mark.docker
def test_from_a_wheel_the_cpu_image_is_built_pushed_pulled_and_run(install, google, start_registry):
    google.vertex.machines.in_docker = True
    submit = install("wheel")
    submit("init")
    place = (
        "--project",
        PROJECT,
        "--image",
        "cpu",
        "--set",
        "accelerator=none",
        "--set",
        f"repository={start_registry()}",
    )
    job = json.loads(submit("train", "--config", "example.json", *place, *QUICK))
    assert all(0.6 < trial["value"] < 0.9 for trial in job["trials"]) and len(job["trials"]) == 2
    assert "/team/cpu@sha256:" in google.vertex.only_job.spec["workerPoolSpecs"][0]["containerSpec"]["imageUri"]
    packed = json.loads(submit("train", "--config", "example.json", *place, *QUICK, "--set", "search.engine=packed"))
    assert all(0.6 < trial["value"] < 0.9 for trial in packed["trials"]) and len(packed["trials"]) == 2
