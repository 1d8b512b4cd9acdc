"""Against a real engine and registry."""

import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from submitter import Job, SubmitError
from submitter.images import builder, docker_builder
from submitter.images.recipe import recipe
from submitter.images.registry import digest_of
from submitter.listener import Listener
from tests.fakes.expiring_tokens import ExpiringTokens
from tests.fakes.google import PROJECT
from tests.helpers import EXAMPLES, search, until

pytestmark = pytest.mark.docker
SCRATCH_IMAGE = "FROM scratch\nCOPY task.py /\n"


def test_a_users_project_is_built_pushed_and_run_by_digest(cli, google, start_registry):
    google.vertex.machines.in_docker = True
    project = shutil.copytree(EXAMPLES / "own-code", cli.folder / "project")
    (project / "requirements.txt").write_text("six==1.17.0\n")
    task = project / "trainer/task.py"
    task.write_text(task.read_text() + f"import six  # {cli.folder}\n")
    words = ("train", "--config", project / "job.yaml", "--project", PROJECT, "--set", f"repository={start_registry()}")
    job = cli.json(*words, "--set", "search.max_trials=2", "--wait")
    assert [trial["state"] for trial in job["trials"]] == ["succeeded"] * 2
    assert "slope" in Path(cli("fetch", job["id"]).stdout.strip(), "model.json").read_text()

    google.vertex.runs_jobs = False
    unchanged = cli(*words).stderr
    assert "already has" in unchanged and "Building" not in unchanged and "Pushing" not in unchanged
    task.write_text(task.read_text() + "# an edit\n")
    edited = cli(*words).stderr
    assert "Pushing" in edited and "Collecting" not in edited
    first, second, third = (
        made.spec["workerPoolSpecs"][0]["containerSpec"]["imageUri"] for made in google.vertex.jobs.values()
    )
    assert "@sha256:" in first and first == second != third


def test_the_image_works_by_hand_with_the_guides_console_arguments(cli, engine, tmp_path):
    image = cli("build", "--image", "cpu").stdout.split()[1]
    guide = [
        "--train",
        "--do-hpo",
        "--hpo-num-bins=64",
        "--cloud-type=GCP",
        "--model-type=RandomForest",
        "--data-name=airline-sample",
    ]
    tuned = ["--hpo-max-depth=5", "--hpo-num-est=100.0", "--hpo-max-features=0.4"]
    variables = ["-e", "CLOUD_ML_TRIAL_ID=1", "-e", "CLOUD_ML_HP_METRIC_FILE=/var/hypertune/output.metrics"]
    subprocess.run(
        [
            "docker",
            "run",
            "--rm",
            "--network=none",
            *variables,
            "-v",
            f"{tmp_path}:/var/hypertune",
            image,
            *guide,
            *tuned,
        ],
        check=True,
    )
    assert float(json.loads((tmp_path / "output.metrics").read_text().splitlines()[-1])["hpo_accuracy"]) > 0.7


def test_a_refused_push_submits_nothing(cli, google, start_registry):
    cli.write("code/Dockerfile", SCRATCH_IMAGE)
    config = cli.config(dockerfile="code/Dockerfile", project=PROJECT, repository=start_registry(password=True))
    message = cli("train", "--config", config, code=1).stderr
    assert "no basic auth credentials" in message and "docker login 127.0.0.1" in message
    assert not google.count("POST", "Jobs$") and cli.json("list") == []


def test_a_push_outlives_tokens_that_each_last_for_one_layer(cli, engine, start_registry):
    names = ("a", "b", "c", "d")
    for name in names:
        (cli.folder / name).write_bytes(os.urandom(2 * 2**20))
    dockerfile = cli.write("Dockerfile", "FROM scratch\n" + "".join(f"COPY {name} /\n" for name in names))
    wanted = recipe(Job(dockerfile=str(dockerfile), source=str(cli.folder)), "cpu", Listener())
    registry = start_registry().partition("/")[0]
    door = ExpiringTokens(registry, bytes_a_token=3 * 2**20)
    image = builder.build(engine, wanted, Listener())
    digest = docker_builder.push(engine, image, f"{door.host}/team/custom", wanted.tag, door.login, Listener())
    door.server.shutdown()
    assert door.refusals and digest == digest_of(f"{registry}/team/custom", wanted.tag, None)


def test_a_failed_build_and_a_broken_credential_helper_give_their_cause(cli, engine):
    cli.write("code/Dockerfile", "FROM scratch\nCOPY absent.txt /\n")
    config = cli.config(dockerfile="code/Dockerfile")
    assert "absent.txt" in cli("build", "--config", config, code=1).stderr.partition("Error:")[2]
    Path(os.environ["DOCKER_CONFIG"]).mkdir()
    Path(os.environ["DOCKER_CONFIG"], "config.json").write_text('{"credHelpers": {"example.test": "absent"}}')
    assert "credential helper is broken" in cli("build", "--config", config, code=1).stderr


def test_an_arm_image_is_never_sent_to_vertex(cli, engine):
    job = Job(dockerfile=str(cli.write("Dockerfile", f"FROM scratch\n# {cli.folder}")))
    wanted = recipe(job, "cpu", Listener())
    manifest = [{"Config": "config.json", "RepoTags": [f"submit/custom:{wanted.tag}"], "Layers": []}]
    settings = {"os": "linux", "architecture": "arm64", "rootfs": {"type": "layers", "diff_ids": []}}
    with tarfile.open(cli.folder / "image.tar", "w") as archive:
        for name, content in (("manifest.json", manifest), ("config.json", settings)):
            archive.add(cli.write(name, content), name)
    engine.images.load((cli.folder / "image.tar").read_bytes())
    with pytest.raises(SubmitError, match="came out as linux/arm64"):
        builder.build(engine, wanted, Listener())


def test_a_crash_leaves_no_container_and_files_are_the_users(cli, engine):
    supervisor = cli.start("train", "--config", cli.config("--mode=hang", "--bad=2", backend="docker", search=search()))
    job = until(lambda: next((job for job in cli.json("list") if len(job["trials"]) == 2), None), 400)

    def containers():
        return engine.api.containers(all=True, filters={"label": f"SUBMIT_JOB={job['id']}"})

    until(containers)
    supervisor.kill()
    until(lambda: not containers(), 30)
    assert Path(job["best"]["output"], "model.json").stat().st_uid == os.getuid()
    assert cli.json("status", "demo")["state"] == "interrupted"
