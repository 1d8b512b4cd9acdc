"""The choice of a builder, and what a new one has to supply. No engine is needed."""

from types import SimpleNamespace

import pytest

from submitter import InputError, Job, SubmitError
from submitter.google.clients import Google
from submitter.images import engine, publishing, registry
from submitter.images.base import Builder
from submitter.job import builders
from submitter.listener import Listener
from tests.fakes.google import BUCKET, PROJECT

DIGEST = "sha256:" + "a" * 64


class Least(Builder):
    title = "Least"

    def publish(self, google, recipe, target, bucket, listener, *, cache):
        return DIGEST


@pytest.fixture
def job(cli):
    return Job(dockerfile=str(cli.write("Dockerfile", "FROM scratch\n")), project=PROJECT)


def test_a_builder_that_is_registered_is_chosen_described_and_run(google, job, no_docker, monkeypatch):
    no_docker()
    monkeypatch.delitem(builders.BUILDERS, "cloud")
    monkeypatch.setitem(builders.BUILDERS, "least", f"{__name__}:Least")
    client = Google(PROJECT, job.location)
    plan = publishing.plan(client, job, Listener())
    assert plan.builder == "least" and "built by Least (no Docker engine answers)" in plan.describe()
    assert publishing.publish(client, plan, BUCKET, Listener()) == {"cpu": f"{plan.repository}/custom@{DIGEST}"}


@pytest.mark.parametrize(
    ("architecture", "builder", "why"),
    [("amd64", "docker", "an engine for linux/amd64 answers"), ("arm64", "cloud", "here is linux/arm64")],
)
def test_auto_takes_docker_only_for_vertexs_platform(monkeypatch, architecture, builder, why):
    client = SimpleNamespace(version=lambda: {"Os": "linux", "Arch": architecture})
    monkeypatch.setattr(engine, "connect", lambda seconds: client)
    choice = publishing.choose(Job())
    assert choice.builder == builder and why in choice.why


@pytest.mark.parametrize(
    ("builder", "error", "cause"),
    [
        ("auto", InputError, "but it signs in only to Google's registries, and its host needs a login. Leave out"),
        ("docker", SubmitError, "Install and start Docker"),
    ],
)
def test_a_private_registry_with_no_engine_is_refused(google, job, no_docker, monkeypatch, builder, error, cause):
    def refuse(image, tag, login):
        raise registry.NeedsLogin("its host needs a login.")

    no_docker()
    monkeypatch.setattr(registry, "digest_of", refuse)
    private = job.model_copy(update={"builder": builder, "repository": "127.0.0.1:1/team"})
    with pytest.raises(error, match=cause):
        publishing.plan(Google(PROJECT, job.location), private, Listener())
