"""Cloud Build as the builder. The fake really builds and pushes, with the tests' engine and registry."""

import json
import os
import signal
from pathlib import Path

import pytest

from submitter import Job, SubmitError, api
from submitter.images import engine as engines
from submitter.images import publishing
from tests.fakes.cloud_build import ACCOUNT
from tests.fakes.google import BUCKET, PROJECT, REPOSITORY
from tests.helpers import EXAMPLES, Told, until

pytestmark = pytest.mark.docker
BASE = os.environ.get("SUBMIT_BASE_IMAGE", "python:3.12-slim-bookworm")
big_images = pytest.mark.skipif(not os.environ.get("TEST_GPU_IMAGES"), reason="set TEST_GPU_IMAGES=1: it builds 7 GB")


@pytest.fixture
def cloud(google, start_registry, no_docker):
    google.artifacts.host = start_registry().partition("/")[0]
    google.repositories.add(REPOSITORY)
    google.vertex.runs_jobs = False
    no_docker()
    return google


def small_job(cli, steps="FROM scratch\nCOPY task.py /\n", **keys):
    cli.write("code/Dockerfile", steps)
    return cli.config(dockerfile="code/Dockerfile", project=PROJECT, **keys)


def image_of(made):
    return made.spec["workerPoolSpecs"][0]["containerSpec"]["imageUri"]


@pytest.mark.parametrize("builder", ["Docker", "Cloud Build"])
@pytest.mark.parametrize("image", ["cpu", pytest.param("rapids", marks=[big_images, pytest.mark.timeout(5400)])])
def test_the_example_from_train_to_fetch(cli, google, start_registry, no_docker, speed_up, builder, image):
    speed_up(4)
    google.vertex.machines.in_docker = True
    google.repositories.add(REPOSITORY)
    repository = start_registry()
    words = ["train", "--config", EXAMPLES / "example.json", "--project", PROJECT, "--wait", "--json"]
    if image == "cpu":
        changes = ("accelerator=none", "search.max_trials=2", "args.4=--sample=0.1")
        words += ["--image", "cpu", *(f"--set={change}" for change in changes)]
    if builder == "Docker":
        words.append(f"--set=repository={repository}")
    else:
        google.artifacts.host = repository.partition("/")[0]
        no_docker()
    training = cli.start(*words)
    printed, told = training.communicate()
    assert training.returncode == 0 and f"built by {builder}" in told, told
    assert {trial["state"] for trial in json.loads(printed)["trials"]} == {"succeeded"}
    assert f"/{image}@sha256:" in image_of(google.vertex.only_job)
    saved = json.loads(Path(cli("fetch", "airline-forest").stdout.strip(), "metadata.json").read_text())
    assert saved["score"] == json.loads(printed)["best"]["value"] > 0.7


def test_it_is_priced_logged_cached_and_skipped_when_the_image_is_there(cli, cloud):
    steps = f"FROM {BASE}\nRUN echo slow step for $0 {cli.folder.parent.name}\nCOPY task.py /\n"
    config = small_job(cli, steps)
    first = cli("train", "--config", config).stderr
    assert "built by Cloud Build (no Docker engine answers)" in first and "at most $0.36" in first
    assert "| slow step for /bin/sh" in first and "Step #" not in first

    cloud.fail("GET", "/tags/", 503)
    assert "already has" in cli("build", "--config", config, "--push").stderr
    unchanged = cli("train", "--config", config).stderr
    assert "already has" in unchanged and "Cloud Build" not in unchanged and len(cloud.cloud_build.builds) == 1

    cli.write("code/task.py", "# an edit")
    edited = cli("train", "--config", config).stderr
    assert "COPY task.py" in edited and "slow step" not in edited
    one, two, three = map(image_of, cloud.vertex.jobs.values())
    assert one == two != three and one.startswith(f"us-central1-docker.pkg.dev/{PROJECT}/submit/custom@sha256:")
    left = [blob.name for blob in cloud.client.list_blobs(BUCKET) if "/record/" not in blob.name]
    assert all(name.startswith("builds/log-") for name in left)


def test_an_edit_made_while_the_price_is_read_is_not_stored_under_the_old_tag(cli, cloud):
    config = api.load(small_job(cli))
    original = (cli.folder / "code/task.py").read_text()

    class Editing(Told):
        def confirm(self, summary):
            cli.write("code/task.py", "# an edit")
            return True

    api.submit(config, listener=Editing())
    cli.write("code/task.py", original)
    api.submit(config)
    edited, reverted = map(image_of, cloud.vertex.jobs.values())
    assert edited != reverted


def test_both_builders_name_one_image(cli, google, start_registry):
    config = small_job(cli, repository=start_registry())
    built = cli("build", "--config", config, "--push", "--set", "builder=cloud")
    found = cli("build", "--config", config, "--push", "--set", "builder=docker")
    assert "already has" in found.stderr and built.stdout == found.stdout
    assert "already has" in cli("build", "--config", config, "--push", "--set", "builder=cloud").stderr
    assert len(google.cloud_build.builds) == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, "a closed pipe"])
def test_leaving_cancels_the_build_whose_log_was_live(cli, cloud, ending):
    steps = f"FROM {BASE}\nRUN for n in $(seq 300); do echo under way; sleep 1; done\n"
    training = cli.start(
        "train", "--config", small_job(cli, steps), preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    )
    until(lambda: training.stderr.readline().strip() == "| under way", 200)
    cloud.fail("POST", ":cancel", 200, page="{}")
    if ending == "a closed pipe":
        training.stderr.close()
        training.wait(60)
    else:
        training.send_signal(ending)
        assert training.wait(60) == 130 and "The build is cancelled" in training.stderr.read()
    assert [build.status["status"] for build in cloud.cloud_build.builds.values()] == ["CANCELLED"]
    assert not cloud.vertex.jobs


def test_a_failed_build_shows_its_cause_and_submits_nothing(cli, cloud):
    message = cli("train", "--config", small_job(cli, "FROM scratch\nCOPY absent.txt /\n"), code=1).stderr
    assert "absent.txt" in message and "Cloud Build ended with FAILURE: Build step failure" in message
    assert not cloud.vertex.jobs and cli.json("list") == []


def test_a_closed_region_a_lost_reply_and_a_closed_log_cost_one_build(cli, cloud):
    cloud.cloud_build.closed_regions = {"us-central1"}
    cloud.fail("POST", "global/builds$", None, after=True)
    cloud.fail("GET", "/builds/[-0-9a-f]+$", 404)
    cloud.fail("GET", "/log-", 403, times=99)
    api.submit(api.load(small_job(cli)), listener=(told := Told()))
    assert "builds in `global`" in told.text and "without its log" in told.text
    assert len(cloud.cloud_build.builds) == len(cloud.vertex.jobs) == 1


def test_a_build_account_without_its_role_gets_the_command(cli, cloud):
    cloud.cloud_build.account_has_role = False
    with pytest.raises(SubmitError, match=f"--member=serviceAccount:{ACCOUNT} --role=roles/cloudbuild.builds.builder"):
        api.submit(api.load(small_job(cli)))


def test_a_registry_that_cloud_build_cannot_sign_in_to_is_refused_before_the_build(cli, cloud, start_registry):
    config = small_job(cli, repository=start_registry(password=True))
    assert "signs in only to Google's registries" in cli("train", "--config", config, code=2).stderr
    assert not cloud.cloud_build.builds


def test_builder_docker_never_falls_back(cli, cloud):
    assert "Install and start Docker" in cli("train", "--config", small_job(cli, builder="docker"), code=1).stderr
    assert not cloud.cloud_build.builds


def test_an_arm_engine_leaves_the_build_to_the_cloud(engine, monkeypatch):
    assert publishing.choose(Job()).builder == ("docker" if engine.version()["Arch"] == "amd64" else "cloud")
    monkeypatch.setattr(engines, "platform", lambda client: "linux/arm64")
    choice = publishing.choose(Job())
    assert choice.builder == "cloud" and "linux/arm64" in choice.why
