"""The real credentials path, with dummy credentials, over https on loopback."""

import json

import pytest

from submitter import Job, Listener, SubmitError, api
from submitter.google import clients as clients
from tests.fakes.google import BUCKET, PROJECT
from tests.fakes.sign_in import SERVICE_ACCOUNT, USER
from tests.helpers import IMAGE, Told, search

JOB = Job(image=IMAGE, project=PROJECT, bucket=BUCKET)


@pytest.fixture
def sign_in(google, tmp_path, monkeypatch):
    url = google.secure_url()
    monkeypatch.setenv("SUBMIT_API_ENDPOINT", url)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(google.sign_in.certificate))
    # A user's login file cannot name its token server.
    monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", f"{url}/token")

    def sign_in(kind, quota_project=None):
        content = (
            google.sign_in.user_login(quota_project) if kind == "user" else google.sign_in.key_file(f"{url}/token")
        )
        (tmp_path / "credentials.json").write_text(json.dumps(content))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "credentials.json"))

    clients._default_credentials.cache_clear()
    yield sign_in
    clients._default_credentials.cache_clear()


@pytest.mark.parametrize(("kind", "quota_project"), [("user", "my-own-project"), ("key", None)])
def test_a_job_from_submit_to_fetch(cli, google, sign_in, kind, quota_project):
    google.project.quota_projects = {"my-own-project": set()}
    sign_in(kind, quota_project)
    config = cli.config(image=IMAGE, project=PROJECT, inputs={"data": str(cli.write("rows.txt", "x"))})
    run = api.submit(api.load(config), wait=True, listener=(told := Told()))
    assert run.best.value == 1 and "not checked" not in told.text
    assert (api.fetch(run, cli.folder / "model") / "model.json").exists()
    assert any("hello" in line.text for line in api.logs(run, follow=False))
    assert {billed for _, path, billed in google.signed_requests if path != "/token"} == {quota_project}


@pytest.mark.parametrize(("kind", "member"), [("user", f"user:{USER}"), ("key", f"serviceAccount:{SERVICE_ACCOUNT}")])
def test_the_command_that_grants_a_role_names_the_caller(idle, sign_in, kind, member):
    sign_in(kind)
    idle.project.roles.remove("aiplatform.user")
    with pytest.raises(SubmitError, match=f"--member={member} --role=roles/aiplatform.user"):
        api.submit(JOB)


@pytest.mark.parametrize(
    ("usable", "command"),
    [
        ({}, "add-iam-policy-binding old-project .* --role=roles/serviceusage.serviceUsageConsumer"),
        ({"old-project": {"aiplatform"}}, "gcloud services enable aiplatform.googleapis.com --project old-project"),
    ],
)
def test_a_fault_of_the_quota_project_is_laid_at_its_door(idle, sign_in, usable, command):
    sign_in("user", "old-project")
    idle.project.quota_projects = usable
    with pytest.raises(SubmitError, match=command) as caught:
        api.submit(JOB)
    assert "set-quota-project" in str(caught.value) and "you lack" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["user", "key"])
def test_a_search_outlives_its_token_and_a_failing_token_server(cli, google, sign_in, kind):
    class Expire(Listener):
        has_expired = False

        def update(self, run):
            if run.best and not self.has_expired:
                self.has_expired = True
                google.sign_in.expire_tokens()
                google.fail("POST", "/token", 503, times=4, page='{"error": "unavailable"}')

    sign_in(kind)
    config = cli.config(image=IMAGE, project=PROJECT, search=search(engine="steered", max_trials=2))
    run = api.submit(api.load(config), wait=True, listener=Expire())
    assert [trial.state for trial in run.trials] == ["succeeded"] * 2 and len(google.vertex.jobs) == 2
    assert sum(path == "/token" for _, path, _ in google.signed_requests) == len(google.sign_in.issued) + 4


def test_a_token_server_that_is_down_is_not_taken_for_a_refusal(idle, sign_in):
    sign_in("user")
    idle.fail("POST", "/token", 502, times=99, page="<html>Bad Gateway</html>")
    with pytest.raises(SubmitError, match="sign-in service is failing") as caught:
        api.submit(JOB)
    assert "application-default login" not in str(caught.value)


def test_revoked_credentials_say_to_sign_in(idle, sign_in):
    sign_in("user")
    idle.sign_in.is_revoked = True
    with pytest.raises(SubmitError, match=r"expired or revoked.*application-default login"):
        api.submit(JOB)
