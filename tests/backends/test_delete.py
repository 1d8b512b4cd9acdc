import os
from pathlib import Path

import pytest

import submitter
from tests.fakes.google import BUCKET, PROJECT
from tests.helpers import IMAGE, search, until


@pytest.fixture(params=["local", "managed", "steered", "packed"])
def place(request):
    if request.param == "local":
        return {"search": search(max_trials=3)}
    request.getfixturevalue("google")
    return {"project": PROJECT, "image": IMAGE, "search": search(max_trials=3, engine=request.param)}


@pytest.fixture
def files(request, place):
    if "project" in place:
        return request.getfixturevalue("google").names
    return lambda: sorted(str(path) for path in Path(os.environ["SUBMIT_HOME"], "jobs").rglob("*") if path.is_file())


@pytest.mark.slow
def test_it_shows_what_goes_keeps_the_winner_if_asked_and_touches_no_other_job(cli, place, files):
    other, job = (cli.json("train", "--config", cli.config(**place), "--wait") for _ in range(2))
    where = ("--project", PROJECT) if "project" in place else ()
    cli("status", job["id"]), cli("status", other["id"])
    before = files()

    shown = cli("delete", job["id"], "--dry-run").stdout
    assert job["id"] in shown and "KiB" in shown
    assert "Add --yes" in cli("delete", job["id"], code=2).stderr
    assert files() == before

    cli("delete", job["id"], "--keep-best", "--yes")
    models = [name for name in files() if job["id"] in name and name.endswith("model.json")]
    assert models == [f"{job['best']['output']}/model.json"]
    assert cli.json("status", job["id"])["best"] == job["best"]
    assert os.listdir(cli("fetch", job["id"]).stdout.strip()) == ["model.json"]

    assert "Deleted" in cli("delete", job["id"], "--yes").stdout
    assert files() == [name for name in before if job["id"] not in name]
    assert [listed["id"] for listed in cli.json("list", *where)] == [other["id"]]
    assert "there is no job" in cli("status", job["id"], *where, code=2).stderr


def test_a_job_that_runs_is_refused(cli, idle):
    run = submitter.submit(submitter.load(cli.config(project=PROJECT, image=IMAGE)))
    with pytest.raises(submitter.InputError, match="submit cancel"):
        submitter.delete(run)


def test_a_folder_that_the_config_fixes_stays(cli, google):
    fixed = {"baseOutputDirectory": {"outputUriPrefix": f"gs://{BUCKET}/shared"}}
    job = cli.json("train", "--config", cli.config(project=PROJECT, image=IMAGE, vertex=fixed), "--wait")
    assert f"gs://{BUCKET}/shared stays" in cli("delete", job["id"], "--yes").stdout
    assert google.names() == [f"gs://{BUCKET}/shared/model/model.json"]


def test_a_link_is_not_followed_and_list_counts_the_disk(cli):
    precious = cli.write("precious/rows.csv", "x" * 5_000_000)
    job = cli.json("train", "--config", cli.config(output="results"))
    folder = cli.folder / "results" / job["id"]
    (folder / "model/data").symlink_to(precious.parent)
    (folder / "model/weights").write_bytes(bytes(3 * 2**20))
    assert "Jobs hold 3." in cli("list").stderr
    assert 3 * 2**20 < submitter.delete("demo") < 4 * 2**20
    assert precious.exists() and os.listdir(cli.folder / "results") == []


@pytest.mark.slow
@pytest.mark.parametrize("has_seen_the_end", [True, False])
def test_a_job_that_a_colleague_deleted_can_be_deleted_here_too(cli, google, monkeypatch, tmp_path, has_seen_the_end):
    file, home = (
        cli.config(project=PROJECT, image=IMAGE, search=search(max_trials=1, engine="packed")),
        os.environ["SUBMIT_HOME"],
    )
    job = cli.json("train", "--config", file, "--wait" if has_seen_the_end else "--no-wait")
    until(lambda: google.vertex.only_job.ended)
    monkeypatch.setenv("SUBMIT_HOME", str(tmp_path / "theirs"))
    assert "It was started by" in cli("delete", "demo", "--project", PROJECT, "--yes").stdout
    monkeypatch.setenv("SUBMIT_HOME", home)
    shown = cli("status", job["id"])
    assert "has been deleted from its bucket" in shown.stdout + shown.stderr
    cli("cancel", job["id"])
    cli("delete", job["id"], "--yes")
    assert cli.json("list") == [] and google.names() == []


@pytest.mark.slow
def test_a_name_that_could_be_a_colleagues_is_refused(cli, google, monkeypatch, tmp_path):
    file = cli.config(project=PROJECT, image=IMAGE)
    for home in ("mine", "theirs"):
        monkeypatch.setenv("SUBMIT_HOME", str(tmp_path / home))
        cli("train", "--config", file, "--wait")
    monkeypatch.setenv("SUBMIT_HOME", str(tmp_path / "mine"))
    before = google.names()
    assert "Give its id" in cli("delete", "demo", "--project", PROJECT, "--yes", code=2).stderr
    assert google.names() == before
