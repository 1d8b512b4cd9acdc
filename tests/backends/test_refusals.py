"""Each refusal gets its own advice, and an answer that is not Google's is never believed."""

import pytest

from submitter import Job, SubmitError, api, clock
from tests.fakes import payloads
from tests.fakes.google import PROJECT
from tests.helpers import IMAGE, Told, search, until

JOB = Job(image=IMAGE, project=PROJECT)
ADVICE = {
    "enable": "gcloud services enable",
    "billing": "gcloud billing projects link",
    "quota project": "Give your login a project",
    "use project": "add-iam-policy-binding theirs --member=user:YOUR_EMAIL --role=roles/serviceusage.",
    "act as": "service-accounts add-iam-policy-binding a@b.iam.gserviceaccount.com --member",
    "role": "you have roles/aiplatform.user",
    "sign in": "application-default login",
    "project": "gcloud projects list",
    "spot": "--quota-id=CustomModelTrainingPreemptibleT4GPUsPerProjectPerRegion",
}


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (403, payloads.API_OFF.format(title="Agent Platform", project="7", api="aiplatform"), "enable"),
        (403, payloads.NO_BILLING.format(project="7"), "billing"),
        (403, payloads.NO_BILLING_IN_STORAGE, "billing"),
        (403, payloads.NO_QUOTA_PROJECT, "quota project"),
        (403, payloads.QUOTA_PROJECT_DENIED.format(project="theirs"), "use project"),
        (400, payloads.ACT_AS.format(account="a@b.iam.gserviceaccount.com"), "act as"),
        (403, "Permission 'aiplatform.customJobs.create' denied on resource '//x' (or it may not exist).", "role"),
        (403, "Request had insufficient authentication scopes.", "sign in"),
        (403, "Permission denied on resource project demo-project.", "project"),
        (429, payloads.QUOTA.replace("nvidia", "preemptible_nvidia"), "spot"),
    ],
)
def test_a_refusal_gets_its_own_advice_and_no_other(idle, status, message, advice):
    idle.fail("POST", "Jobs$", status, message)
    with pytest.raises(SubmitError) as caught:
        api.submit(Job(image=IMAGE, project=PROJECT, accelerator="T4", spot=True))
    assert [name for name, words in ADVICE.items() if words in str(caught.value)] == [advice]


@pytest.mark.parametrize("engine", ["managed", "steered"])
def test_a_projects_first_job_waits_for_the_service_agent(cli, google, engine):
    google.fail("POST", "Jobs$", 400, payloads.SERVICE_AGENT, times=3)
    config = cli.config(image=IMAGE, project=PROJECT, search=search(engine=engine, max_trials=1))
    assert "usual for some minutes" in cli("train", "--config", config, "--wait").stderr
    assert google.count("POST", "Jobs$") == 4 and len(google.vertex.jobs) == 1


def test_the_wait_for_the_service_agent_ends_and_names_the_grant(idle):
    idle.fail("POST", "Jobs$", 400, payloads.SERVICE_AGENT, times=99)
    start = clock.now()
    with pytest.raises(SubmitError, match=r"--member=serviceAccount:service-269018079180@gcp-sa-aiplatform\.iam"):
        api.submit(JOB)
    assert 600 <= clock.now() - start < 700 and api.status("job").state == "failed"


STRAY_ANSWERS = [
    {"status": 404, "page": payloads.PROXY_PAGE},
    {"status": 404, "page": ""},
    {"status": 404},
    {"status": 403, "page": payloads.PROXY_PAGE},
    {"status": 200, "page": payloads.PROXY_PAGE},
    {"status": 200, "page": "{}"},
    {"status": 200, "page": '{"name": "gateway"}'},
]


@pytest.mark.parametrize("answer", STRAY_ANSWERS)
def test_one_stray_answer_does_not_lose_a_job(idle, answer):
    api.submit(JOB)
    idle.fail("GET", r"Jobs/\d+$", **answer)
    assert api.status("job").state == "queued"
    assert api.cancel("job").state == "cancelled" and idle.vertex.only_job.cancelled.is_set()


@pytest.mark.parametrize("answer", STRAY_ANSWERS)
def test_a_stray_answer_to_a_cancel_does_not_leave_the_job_running(idle, answer):
    api.submit(JOB)
    idle.fail("POST", ":cancel", **answer)
    assert api.cancel("job").state == "cancelled"


def test_a_cancel_that_never_shows_is_an_error(idle):
    api.submit(JOB)
    idle.fail("POST", ":cancel", 200, page="{}", times=99)
    with pytest.raises(SubmitError, match="may still be running"):
        api.cancel("job")


def test_a_steered_trial_is_cancelled_again_until_it_shows(cli, google):
    google.vertex.runs_jobs = False
    api.submit(steered(cli, max_trials=1))
    until(lambda: google.vertex.jobs)
    google.fail("POST", ":cancel", 200, page="{}", times=4)
    assert api.cancel("demo").state == "cancelled" and google.vertex.only_job.ended


@pytest.mark.parametrize("page", [payloads.PROXY_PAGE, '{"error": {"code": 404, "message": "no route to upstream"}}'])
def test_a_proxy_that_always_says_404_never_ends_a_job_and_google_does(idle, page):
    api.submit(JOB)
    idle.fail("GET", r"Jobs/\d+$", 404, page=page, times=3)
    with pytest.raises(SubmitError, match="A proxy may be in the way"):
        api.status("job")
    assert api.status("job").state == "queued"
    idle.vertex.jobs.clear()
    assert "deleted from Vertex" in api.status("job").reason


@pytest.mark.parametrize("page", ["{}", '{"name": "gateway"}', payloads.PROXY_PAGE])
def test_an_empty_reply_to_create_is_told_and_the_job_is_found(idle, page):
    idle.fail("POST", "Jobs$", 200, page=page, after=True)
    run = api.submit(JOB, listener=(told := Told()))
    assert run.resource == idle.vertex.only_job.name and "Looking for it" in told.text


def test_a_page_in_place_of_a_model_is_not_saved(cli, idle):
    run = api.submit(JOB)
    idle.vertex.only_job.end("SUCCEEDED")
    idle.blob(f"{run.output}/model/a.txt").upload_from_string("the model")
    idle.fail("GET", "/download/", 200, page=payloads.PROXY_PAGE)
    assert (api.fetch(run, cli.folder / "out") / "a.txt").read_text() == "the model"


def steered(cli, **tuning):
    return api.load(cli.config(image=IMAGE, project=PROJECT, search=search(engine="steered", **tuning)))


@pytest.mark.slow
def test_a_steered_search_carries_on_through_stray_answers(cli, google):
    google.fail("POST", "customJobs$", 503)
    google.fail("GET", r"customJobs/\d+$", 404, page=payloads.PROXY_PAGE)
    google.fail("GET", r"customJobs/\d+$", 404)
    for page in (payloads.PROXY_PAGE, "[]"):
        google.fail("GET", "progress-", 200, page=page)
    run = api.submit(steered(cli, max_trials=2), wait=True, listener=(told := Told()))
    assert [trial.state for trial in run.trials] == ["succeeded"] * 2
    first, second = google.vertex.jobs.values()
    assert first.ended <= second.created
    assert "Looking for it" in told.text and "not a progress file" in told.text


@pytest.mark.slow
@pytest.mark.parametrize(("listing_delay", "made"), [(100, 1), (400, 2)])
def test_a_trial_that_is_listed_late_is_adopted_or_else_cancelled(cli, idle, listing_delay, made):
    idle.vertex.listing_delay = listing_delay
    idle.fail("POST", "customJobs$", 503, after=True)
    start = clock.now()

    def finish_the_newest_job_later(method, path):
        if clock.now() > start + 900:
            newest = list(idle.vertex.jobs.values())[-1]
            newest.ended or newest.end("SUCCEEDED")

    idle.chaos = finish_the_newest_job_later
    run = api.submit(steered(cli, max_trials=1), wait=True)
    *strays, kept = idle.vertex.jobs.values()
    assert len(idle.vertex.jobs) == made and run.trials[0].handle == kept.name
    assert all(stray.cancelled.is_set() and stray.ended < start + listing_delay + 60 for stray in strays)
