"""A fault of ours or of the surroundings interrupts a job, and a cancel gets through whatever is down."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from submitter import SubmitError, api, clock, paths
from submitter.history import lease
from tests.fakes import payloads
from tests.fakes.google import PROJECT, Fault
from tests.helpers import IMAGE, PROGRAM, processes_of, search, until


def states(run):
    return [trial.state for trial in run.trials]


def hanging_in_trial_2(cli):
    """A program whose second trial hangs for as long as the returned file exists."""
    flag = cli.write("hang", "")
    return flag, f"import os, sys\nif os.path.exists({str(flag)!r}): sys.argv += ['--mode=hang', '--bad=2']\n{PROGRAM}"


def interrupted(cli, before="", **keys):
    flag, program = hanging_in_trial_2(cli)
    training = cli.start("train", "--config", cli.config(program=before + program, search=search(), **keys))
    until(lambda: "hello from trial 2" in "".join(map(Path.read_text, paths.home().glob("jobs/*/log.jsonl"))))
    training.kill()
    training.wait()
    flag.unlink()


@pytest.fixture
def small_disk(tmp_path):
    """Call it to fill the disk, and delete what that returns to mend it."""
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")

    def fill():
        subprocess.run(["dd", "if=/dev/zero", f"of={folder}/ballast"], capture_output=True)
        return folder / "ballast"

    fill.folder = folder
    yield fill
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["code", "data"])
def test_a_missing_folder_interrupts_until_it_is_back(cli, name):
    cli.write("data/rows.csv", "")
    interrupted(cli, inputs={"data": "data"})
    moved = (cli.folder / name).rename(cli.folder / "elsewhere")
    for _ in range(2):
        said = cli("resume", "demo", code=1).stderr
        assert f"{cli.folder / name} is missing" in said and "submit resume demo-" in said
    assert (api.status("demo").state, states(api.status("demo"))) == ("interrupted", ["succeeded"])
    moved.rename(cli.folder / name)
    assert states(api.wait("demo")) == ["succeeded"] * 4


def test_a_full_output_disk_interrupts_until_there_is_room(cli, small_disk):
    interrupted(cli, output=str(small_disk.folder))
    ballast = small_disk()
    assert "No space left" in cli("resume", "demo", code=1).stderr
    assert api.status("demo").state == "interrupted"
    ballast.unlink()
    assert states(api.wait("demo")) == ["succeeded"] * 4


def test_a_program_that_meets_a_full_disk_is_not_blamed(cli):
    flag = cli.write("full", "")
    program = (
        f"import os\nif os.path.exists({str(flag)!r}): os.write(os.open('/dev/full', os.O_WRONLY), b'a')\n{PROGRAM}"
    )
    with pytest.raises(SubmitError, match="a disk was full"):
        api.submit(api.load(cli.config(program=program, search=search(max_trials=2))), wait=True)
    flag.unlink()
    assert states(api.wait("demo")) == ["succeeded"] * 2


def test_a_full_home_is_told_with_its_path_and_how_to_resume(cli, small_disk, monkeypatch):
    monkeypatch.setenv("SUBMIT_HOME", str(small_disk.folder / "home"))
    flag = cli.write("talk", "")
    program = f"import os, time\nwhile os.path.exists({str(flag)!r}): print('a' * 999); time.sleep(0.005)\n{PROGRAM}"
    training = cli.start("train", "--config", cli.config(program=program, search=search(max_trials=2)))
    until(lambda: any(path.stat().st_size for path in paths.home().glob("jobs/*/log.jsonl")))
    ballast = small_disk()
    said = training.communicate(timeout=60)[1]
    assert training.returncode == 1 and "Traceback" not in said
    assert str(paths.home()) in said and "submit resume demo-" in said
    assert cli.json("status", "demo")["state"] == "interrupted"
    ballast.unlink()
    flag.unlink()
    assert states(api.wait("demo")) == ["succeeded"] * 2
    assert "hello from trial 2" in cli("logs", "demo").stdout


def test_a_home_can_be_copied_after_a_kill(cli):
    interrupted(cli)
    until(lambda: not any(path.is_fifo() for path in paths.home().rglob("*")), 15)
    assert shutil.copytree(paths.home(), cli.folder / "copy").is_dir()


def test_a_resumed_trial_inherits_only_its_checkpoints(cli):
    marks = """
import os
for name in ("MODEL", "CHECKPOINT"):
    open(f"{os.environ[f'AIP_{name}_DIR']}{os.getpid()}.bin", "w").close()
"""
    interrupted(cli, marks)
    folder = Path(api.wait("demo").trials[1].output).parent
    assert [len(list(folder.glob(f"{name}/*.bin"))) for name in ("model", "checkpoints", "attempt-1/model")] == [
        1,
        2,
        1,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", pytest.param("docker", marks=pytest.mark.docker)])
@pytest.mark.parametrize("can_wake", [True, False])
def test_cancel_ends_the_trials_of_a_suspended_supervisor(cli, request, monkeypatch, backend, can_wake):
    if backend == "docker":
        request.getfixturevalue("engine")
    config = cli.config("--mode=hang", "--bad=2", search=search(), backend=backend)
    training = cli.start("train", "--config", config)
    until(lambda: "hello from trial 2" in "".join(map(Path.read_text, paths.home().glob("jobs/*/log.jsonl"))))
    training.send_signal(signal.SIGSTOP)
    until(lambda: psutil.Process(training.pid).status() == psutil.STATUS_STOPPED)
    if not can_wake:
        monkeypatch.setattr(lease, "wake_holder", lambda folder: None)
    run = api.cancel("demo")
    until(lambda: not processes_of(run.id), 10)
    os.kill(training.pid, signal.SIGCONT)
    assert training.wait(30) == 1
    assert (api.status(run).state, states(api.status(run))) == ("cancelled", ["succeeded", "stopped"])


def abandoned_on_vertex(cli, google, *args):
    tuning = search(engine="steered", parallel_trials=4)
    google.vertex.start_up = 200
    training = cli.start("train", "--config", cli.config(*args, image=IMAGE, project=PROJECT, search=tuning))
    until(lambda: len(google.vertex.jobs) == 4)
    training.kill()
    training.wait()
    return list(google.vertex.jobs.values())


def take_storage_down(google):
    google.chaos = lambda method, path: Fault(503) if "/storage/" in path and method == "GET" else None


@pytest.mark.slow
def test_cancel_keeps_the_trials_that_finished_with_no_supervisor(cli, google):
    made = abandoned_on_vertex(cli, google)
    until(lambda: all(job.ended for job in made))
    take_storage_down(google)
    said = cli("cancel", "demo", code=1).stderr
    assert "No machine is running" in said and "submit cancel demo-" in said
    google.chaos = lambda *_: None
    assert "4 finished trial(s) are kept" in cli("cancel", "demo").stdout
    run = api.status("demo")
    assert states(run) == ["succeeded"] * 4 and run.best.value == pytest.approx(run.best.parameters["x"])


def test_cancel_reaches_vertex_while_storage_is_down(cli, google):
    made = abandoned_on_vertex(cli, google, "--mode=hang")
    take_storage_down(google)
    assert api.cancel("demo").state == "cancelled"
    assert [job.status["state"] for job in made] == ["JOB_STATE_CANCELLED"] * 4


def test_a_managed_job_is_cancelled_though_it_cannot_be_read(cli, idle):
    api.submit(api.load(cli.config(image=IMAGE, project=PROJECT)))
    idle.fail("GET", r"Jobs/\d+$", 503, times=99)
    with pytest.raises(SubmitError):
        api.cancel("demo")
    assert idle.vertex.only_job.cancelled.is_set()


def test_a_managed_job_that_had_timed_out_is_not_shown_as_cancelled(cli, idle):
    api.submit(api.load(cli.config(image=IMAGE, project=PROJECT, timeout=300)))
    clock.sleep(326)
    idle.vertex.only_job.end("CANCELLED", "CANCELED")
    assert "had already ended: failed" in cli("cancel", "demo").stdout


def test_reports_that_the_wrapper_cannot_store_interrupt_the_search(cli, google):
    google.chaos = lambda method, path: Fault(403, "denied") if path.startswith("/upload/") else None
    program = PROGRAM.partition("with tempfile")[0]
    config = cli.config(program=program, image=IMAGE, project=PROJECT, search=search(engine="steered", max_trials=2))
    with pytest.raises(SubmitError, match="could not store its reports"):
        api.submit(api.load(config), wait=True)
    google.chaos = lambda *_: None
    assert states(api.wait("demo")) == ["succeeded"] * 2 and len(google.vertex.jobs) == 3


def test_a_refusal_after_a_trial_has_run_only_interrupts(cli, google):
    google.chaos = lambda method, path: (
        Fault(400, payloads.ACT_AS) if method == "POST" and path.endswith("Jobs") and google.vertex.jobs else None
    )
    config = cli.config(image=IMAGE, project=PROJECT, search=search(engine="steered", max_trials=2))
    with pytest.raises(SubmitError, match="interrupted"):
        api.submit(api.load(config), wait=True)
    google.chaos = lambda *_: None
    assert states(api.wait("demo")) == ["succeeded"] * 2


@pytest.mark.slow
def test_a_cancel_that_the_bucket_cannot_note_stops_the_machines_and_says_to_try_again(cli, google):
    made = abandoned_on_vertex(cli, google, "--mode=hang")
    google.chaos = lambda method, path: Fault(503) if "/storage/" in path else None
    assert "cancel it again" in cli("cancel", "demo", code=1).stderr
    until(lambda: all(job.ended for job in made))
    google.chaos = lambda *_: None
    assert api.cancel("demo").state == "cancelled" and len(google.vertex.jobs) == 4
