"""A job is what was submitted: its code, and a record of where it came from."""

import hashlib
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from submitter import Job, api, paths
from submitter.history import code_files, snapshot
from tests.fakes.google import BUCKET, PROJECT
from tests.helpers import IMAGE, Told, processes_of, search, until
from tests.helpers import PROGRAM as REPORTING

PROGRAM = """
import json, os, time, hypertune
from pathlib import Path
from parts import helper
try:
    from override import extra
except ImportError:
    extra = 0
trial = os.environ.get("CLOUD_ML_TRIAL_ID", "1")
while Path("../hold").exists() and trial == "3":
    Path("../holding").touch()
    time.sleep(0.02)
value = 1 + helper.VALUE + int(Path("settings.yaml").read_text()) + json.loads(Path("params.json").read_text()) + extra
value += int(Path("../data/rows.csv").read_text())
with open("results.csv", "a") as results:
    results.write(trial)
Path("count.json").write_text(str(json.loads(Path("count.json").read_text()) + 1))
Path("plots", trial).mkdir(parents=True)
Path(__file__).with_name(f"model-{trial}.pt").touch()
hypertune.HyperTune().report_hyperparameter_tuning_metric("score", value, 1)
"""
FILES = {"parts/helper.py": "VALUE = 0", "settings.yaml": "0", "params.json": "0", "count.json": "0"}
EDITS = {
    "the script": ("task.py", PROGRAM.replace("value = 1 +", "value = 2 +")),
    "a module": ("parts/helper.py", "VALUE = 5"),
    "settings": ("settings.yaml", "5"),
    "JSON": ("params.json", "5"),
    "a new module": ("override.py", "extra = 5"),
    "a deleted module": ("parts/helper.py", None),
}


@pytest.fixture
def config(cli):
    for name, content in FILES.items():
        cli.write(f"code/{name}", content)
    cli.write("data/rows.csv", "0")
    return cli.config(program=PROGRAM, search=search(max_trials=5, algorithm="random"))


def edit(cli, name, content):
    (cli.folder / "code" / name).unlink() if content is None else cli.write(f"code/{name}", content)


def check_it_ran_as_submitted_and_wrote_in_place(cli):
    assert [trial.value for trial in api.status("demo").trials] == [1] * 5
    code = cli.folder / "code"
    assert [(code / name).read_text() for name in ("results.csv", "count.json")] == ["12345", "5"]
    assert all((code / f"model-{n}.pt").is_file() and (code / f"plots/{n}").is_dir() for n in range(1, 6))
    assert not list(paths.home().glob("jobs/*/as-submitted*"))


@pytest.mark.parametrize("what", EDITS)
def test_an_edit_between_trials_changes_none_of_them(cli, config, what):
    class EditAfterTrial2(Told):
        def update(self, run):
            if [trial.state for trial in run.trials] == ["succeeded"] * 2:
                edit(cli, *EDITS[what])

    api.submit(api.load(config), wait=True, listener=(told := EditAfterTrial2()))
    check_it_ran_as_submitted_and_wrote_in_place(cli)
    name, content = EDITS[what]
    assert told.text.count(f"{name} changed after the job was submitted") == 1
    assert content is None or (cli.folder / "code" / name).read_text() == content


@pytest.mark.slow
@pytest.mark.parametrize("what", ["a module", "settings", "JSON"])
def test_a_trial_that_is_starting_when_the_code_changes_starts_again(cli, config, what):
    hold = cli.write("hold", "")
    training = cli.start("train", "--config", config)
    until((cli.folder / "holding").exists)
    edit(cli, *EDITS[what])
    until(lambda: api.status("demo").trials[2].attempt == 2)
    hold.unlink()
    assert training.wait(60) == 0
    check_it_ran_as_submitted_and_wrote_in_place(cli)


@pytest.mark.slow
def test_a_resume_runs_the_submitted_code_and_says_that_it_differs(cli, config):
    hold = cli.write("hold", "")
    training = cli.start("train", "--config", config)
    until((cli.folder / "holding").exists)
    training.send_signal(signal.SIGINT)
    training.wait(30)
    hold.unlink()
    edit(cli, *EDITS["the script"])
    said = cli("resume", "demo").stderr
    assert "The code differs" in said and "task.py changed" in said and "count.json" not in said
    check_it_ran_as_submitted_and_wrote_in_place(cli)


def test_a_script_named_by_its_absolute_path_is_kept_too(cli):
    script = cli.write("run.sh", """echo '{"score": 1}' > "$CLOUD_ML_HP_METRIC_FILE"\n""")

    class Edit(Told):
        def submitted(self, run):
            script.write_text("exit 1")

    job = Job(command=["sh", str(script)], source=str(cli.folder), search=search(max_trials=1))
    assert api.submit(job, wait=True, listener=Edit()).best.value == 1


TIDYING = """
import os, shutil
shutil.rmtree("out")
os.makedirs("out/fresh")
os.remove("stale.lock")
os.rename("run.log.1", "run.log.2")
os.rename("run.log", "run.log.1")
os.rename("runs", "old-runs")
os.symlink("old-runs", "latest")
open("run.log", "w").write("new")
open("best.tmp", "w").write("new")
os.replace("best.tmp", "best.pt")
open("../beside.csv", "w").write("new")
os.symlink(os.path.abspath("best.pt"), "winner")
os.system("find kept -type f > found.csv")
"""


def test_what_a_trial_does_in_the_stand_in_is_what_it_would_have_done_in_place(cli):
    def tree_after(name, listener):
        for file in ("out/a/old.png", "stale.lock", "run.log", "run.log.1", "runs/1.pt", "best.pt", "kept/data.csv"):
            cli.write(f"{name}/code/{file}", file)
        cli.write(f"{name}/code/task.py", TIDYING)
        job = Job(command=["python", "task.py"], source=str(cli.folder / name / "code"))
        assert api.submit(job, wait=True, listener=listener).state == "succeeded"
        found = (path for path in (cli.folder / name).rglob("*") if not re.search("task.py|deleted-by", str(path)))
        return {path.relative_to(cli.folder / name): path.is_file() and path.read_text() for path in found}

    assert tree_after("edited", EditTheScript()) == tree_after("unedited", Told())
    assert [path.read_text() for path in cli.folder.glob("edited/code/.deleted-by-*/stale.lock")] == ["stale.lock"]


def test_a_file_that_both_the_user_and_a_trial_changed_is_kept_twice(cli):
    settings = cli.write("code/settings.yaml", "submitted")

    class Edit(Told):
        def submitted(self, run):
            settings.write_text("the user's")

    config = cli.config(program="name = 'settings.yaml'\nopen(name, 'a').write(', and a trial')")
    run = api.submit(api.load(config), wait=True, listener=(told := Edit()))
    assert (settings.read_text(), "The trial's version" in told.text) == ("the user's", True)
    assert settings.with_name(f"settings.yaml.{run.id}").read_text() == "submitted, and a trial"


class EditTheScript(Told):
    def submitted(self, run):
        Path(run.job.source, "task.py").write_text("raise SystemExit(1)")


def test_edited_settings_that_trials_save_back_stay_as_submitted(cli):
    settings = cli.write("code/settings.yaml", "1")

    class Edit(Told):
        def submitted(self, run):
            settings.write_text("999")

    program = "name = 'settings.yaml'\nassert open(name).read() == '1'\nopen(name, 'w').write('2')\n" + REPORTING
    run = api.submit(api.load(cli.config(program=program, search=search(max_trials=3))), wait=True, listener=Edit())
    assert [trial.state for trial in run.trials] == ["succeeded"] * 3 and settings.read_text() == "999"


def test_a_later_write_to_a_file_that_a_trial_replaced_is_kept_each_time(cli):
    best = cli.write("code/best.pt", "old")
    program = f"""
import os, time
trial = os.environ["CLOUD_ML_TRIAL_ID"]
open("new", "w").write("trial " + trial)
os.replace("new", "best.pt")
time.sleep(0.05)
open({str(best)!r}, "w").write("user " + trial)
"""
    config = api.load(cli.config(program=program + REPORTING, search=search(max_trials=2)))
    api.submit(config, wait=True, listener=EditTheScript())
    assert [path.read_text() for path in sorted(best.parent.glob("best.pt*"))] == ["user 2", "trial 1", "trial 2"]


def test_with_the_home_on_another_disk_a_file_that_a_trial_moves_is_real(cli, monkeypatch):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == cli.folder.stat().st_dev:
        pytest.skip("there is no second disk")
    cli.write("code/model.pt", "old")
    program = (
        "import os, shutil\nopen('model.pt', 'w').write('new')\nshutil.move('model.pt', os.environ['AIP_MODEL_DIR'])"
    )
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        monkeypatch.setenv("SUBMIT_HOME", home)
        run = api.submit(api.load(cli.config(program=program)), wait=True, listener=EditTheScript())
        assert (api.fetch(run, cli.folder / "out") / "model.pt").read_text() == "new"
    assert not list(cli.folder.glob(".*"))


def test_a_programs_own_output_and_stray_files_are_no_edits(cli):
    program = (
        "import os\nopen('used.yaml', 'w').write(str(os.getpid()))\nopen('made.py', 'w').write(f'#{os.getpid()}')\n"
    )
    program += "open('plot' + '%d.py' % os.getpid(), 'w')\nprint(os.getpid(), file=open('a' + 'b.ipynb', 'w'))\n"
    config = api.load(cli.config(program=program + REPORTING, search=search(max_trials=2)))
    for _ in range(2):
        run = api.submit(config, wait=True, listener=(told := Told()))
        assert (told.text, [trial.attempt for trial in run.trials]) == ("", [1, 1])
    assert api.changes_since(run, run.job) == ([], [])


def test_a_stand_in_left_by_a_crash_gives_up_its_files_and_overwrites_none(cli):
    program = "import os, time\nfor name in 'ab': open(name + '.pt', 'w').write('trial')\n"
    program += "open('../ready.csv', 'a').write('!')\n"
    ready, old = cli.write("ready.csv", ""), cli.write("code/old.csv", "old")
    config = api.load(cli.config(program=program + "time.sleep(600)"))

    run = api.submit(config, listener=EditTheScript())
    until(ready.read_text)
    (supervisor,) = {process.parent() for process in processes_of(run.id)}
    supervisor.kill()
    until(lambda: api.status(run).state == "interrupted")
    cli.write("code/b.pt", "user")
    old.unlink()
    api.cancel(run)
    kept = {path.name: path.read_text() for path in old.parent.iterdir() if path.name != "task.py"}
    assert kept == {"a.pt": "trial", "b.pt": "user", f"b.pt.{run.id}": "trial"}


def test_equal_content_is_stored_once_and_data_and_keys_are_not_stored(cli):
    kept = {"a.py": "same", "pkg/b.py": "same", "run": "#!/bin/sh", "c.yaml": "c"}
    left = ["rows.csv", "env/pyvenv.cfg", "env/lib.py", ".git/hook.sh", ".env", "input/d.py", "model.pt"]
    left += [f"labels/{n}.json" for n in range(101)]
    for name, content in (kept | dict.fromkeys(left, "left") | {"key.json": '{"private_key": "left"}'}).items():
        cli.write(name, content)
    (cli.folder / "pkg/up").symlink_to(cli.folder)

    def take():
        digest = snapshot.take(paths.home(), str(cli.folder), [str(cli.folder / "input")], pytest.fail)
        return digest, [path.read_text() for path in (paths.home() / "snapshots").iterdir()]

    first, contents = take()
    assert {name for name, file in snapshot.Snapshot(paths.home(), first).files.items() if file.digest} == set(kept)
    assert len(contents) == 4 and not any("left" in content for content in contents)
    assert take() == (first, contents)
    cli.write("a.py", "other")
    assert len(take()[1]) == 6


def test_a_folder_past_the_limit_is_kept_in_part_and_that_is_said(cli, monkeypatch):
    monkeypatch.setattr(code_files, "MOST_ENTRIES", 5)
    for name in ("a.py", *(f"{folder}/{n}.py" for folder in "bc" for n in range(9))):
        cli.write(name, "")
    files = snapshot.Snapshot(
        paths.home(), snapshot.take(paths.home(), str(cli.folder), [], (told := Told()).note)
    ).files
    assert "a.py" in files and "c/0.py" not in files and "very large" in told.text


def git(cli, *words):
    line = ["git", "-C", cli.folder, "-c", "user.name=a", "-c", "user.email=a@example.test", *words]
    return subprocess.check_output(line, text=True).strip()


@pytest.mark.slow
def test_provenance_is_shown_and_from_best_says_what_differs(cli):
    rows = cli.write("rows.csv", "a,b")
    config = cli.config(search=search(max_trials=1), inputs={"data": "rows.csv"})
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        git(cli, *words)
    job = cli.json("train", "--config", config)
    known, commit = job["provenance"], git(cli, "rev-parse", "HEAD")
    assert (known["git_commit"], known["git_dirty"]) == (commit, False)
    assert known["command"] == ["python", "task.py", f"--data={rows}"]
    assert known["inputs"]["data"]["fingerprint"] == f"sha256:{hashlib.sha256(b'a,b').hexdigest()}"
    assert Job.model_validate(known["config"]) == api.load(config).job and known["config"]["spot"] is False
    assert "differs" not in cli("train", "--from-best", job["id"]).stderr

    rows.write_text("a,c")
    cli.write("code/task.py", "pass")
    done = cli("train", "--from-best", job["id"], "--json")
    assert "code differs from the search's: task.py changed" in done.stderr and f"{rows} changed" in done.stderr
    assert json.loads(done.stdout)["provenance"]["git_dirty"] is True
    for shown in (cli("status", job["id"]).stdout, Path(cli("report", job["id"]).stdout.strip()).read_text()):
        assert all(text in shown for text in (commit, "submit train --config", "python task.py", "max_trials"))


def test_a_search_pins_its_images_tag_and_fingerprints_its_input_in_the_bucket(cli, idle, monkeypatch):
    digest, rows = f"sha256:{'a' * 64}", idle.blob(f"gs://{BUCKET}/data/rows.csv")
    route = idle.artifacts.route
    monkeypatch.setattr(
        idle.artifacts,
        "route",
        lambda method, name, *rest: {"version": f"v/{digest}"} if "/tags/" in name else route(method, name, *rest),
    )
    rows.upload_from_string("a,b")
    run = api.submit(Job(image=IMAGE, project=PROJECT, search=search(), inputs={"data": f"gs://{BUCKET}/data"}))
    assert idle.vertex.only_job.spec["workerPoolSpecs"][0]["containerSpec"]["imageUri"].endswith(f"trainer@{digest}")
    assert run.provenance.images == {IMAGE: digest} and api.changes_since(run, run.job) == ([], [])
    rows.upload_from_string("a,c")
    assert api.changes_since(run, run.job) == ([], [f"gs://{BUCKET}/data"])
