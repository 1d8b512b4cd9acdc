import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from submitter.listener import Listener

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
EXAMPLES = ROOT / "job_configs"
IMAGE = "us-central1-docker.pkg.dev/demo-project/submit/trainer:1"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared folder of other people's files is absent")

# An ordinary hypertune script. Its score rises with x and with each step; `mode` picks a way to misbehave.
PROGRAM = """
import argparse, json, os, signal, subprocess, sys, tempfile, time
from pathlib import Path
import hypertune
from submit_trainer.runtime import storage

parser = argparse.ArgumentParser()
for flag, default in dict(x=1.0, steps=3, pause=0.0, mode="", tag="score", bad="").items():
    parser.add_argument("--" + flag, type=type(default), default=default)
options, rest = parser.parse_known_args()
trial = os.environ.get("CLOUD_ML_TRIAL_ID", "1")
mode = options.mode if not options.bad or trial in options.bad.split(",") else ""
print("hello from trial", trial, flush=True)
print("a warning", file=sys.stderr)
if "TOKEN" in os.environ:
    print("the token is", os.environ["TOKEN"])
if mode == "crash":
    raise RuntimeError("the last words")
if mode == "hang":
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    time.sleep(600)
tuner = hypertune.HyperTune()
for step in range(1, options.steps + 1 if mode != "silent" else 0):
    time.sleep(options.pause)
    value = float("nan") if mode == "nan" else options.x * step / options.steps
    tuner.report_hyperparameter_tuning_metric(options.tag, value, global_step=step)
with tempfile.NamedTemporaryFile("w") as file:
    json.dump({"x": options.x, "argv": sys.argv[1:], "env": dict(os.environ)}, file)
    file.flush()
    storage.put(Path(file.name), os.environ["AIP_MODEL_DIR"] + "model.json")
"""


def search(**changes):
    return {"metric": "score", "max_trials": 4, "parameters": {"x": {"type": "double", "min": 1, "max": 9}}} | changes


class Told(Listener):
    """Keeps all that the user would have been told."""

    text = ""

    def note(self, message):
        self.text += f"{message}\n"

    output = note

    def confirm(self, summary):
        self.note(summary)
        return True


class Cli:
    """Runs the real command in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        self._project = None

    def as_strangers_in(self, project):
        """From now on, each command is run from a new, empty home, and told only the project."""
        self._project = project

    def start(self, *words, **options):
        if self._project:
            home = self.folder.parent / f"a home, number {len(self.started)}"
            options, words = (
                {"env": os.environ | {"SUBMIT_HOME": str(home)}} | options,
                (*words, "--project", self._project),
            )
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        line = [sys.executable, "-m", "submitter", *map(str, words)]
        self.started.append(subprocess.Popen(line, cwd=self.folder, text=True, **pipes | options))
        return self.started[-1]

    def __call__(self, *words, code=0):
        process = self.start(*words)
        out, err = process.communicate(timeout=500)
        assert process.returncode == code, f"{out}\n{err}"
        assert not any(line.startswith(("Traceback", "Error: unexpected")) for line in err.splitlines()), err
        return subprocess.CompletedProcess(words, code, out, err)

    def json(self, *words, code=0):
        return json.loads(self(*words, "--json", code=code).stdout)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return path

    def config(self, *args, program=PROGRAM, **keys):
        """A job that runs a Python script."""
        script = self.write("code/task.py", program)
        job = {"name": "demo", "source": "code", "command": ["python", "task.py"], "args": list(args)}
        if keys.get("image") == IMAGE:  # the fake's processes see this machine's files
            job["command"] = ["submit-wrapper", sys.executable, str(script)]
        return self.write("job.json", job | keys)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def processes_of(job_id):
    """Every live process that was started for a local job."""
    found = psutil.process_iter(["environ", "status"])
    return [
        p for p in found if (p.info["environ"] or {}).get("CLOUD_ML_JOB_ID") == job_id and p.info["status"] != "zombie"
    ]
