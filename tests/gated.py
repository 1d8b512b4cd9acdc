"""A packed search whose trials each wait at a gate, so that a test chooses the moment of every mishap."""

import json
from collections import Counter

from submitter import api
from tests.fakes.google import PROJECT
from tests.helpers import IMAGE, search, until

PROGRAM = """
import json, os, sys, tempfile, time
from pathlib import Path
import hypertune
from submit_trainer.runtime import storage

gates, trial, x = Path(os.environ["GATES"]), os.environ["CLOUD_ML_TRIAL_ID"], float(sys.argv[-1].partition("=")[2])

def tell(what):
    with open(gates / "events", "a") as file:
        event = {"what": what, "trial": int(trial), "machine": os.environ["FAKE_MACHINE"], "pid": os.getpid()}
        file.write(json.dumps(event) + "\\n")

tuner = hypertune.HyperTune()
tuner.report_hyperparameter_tuning_metric("score", x / 2, global_step=1)
tell("began")
while not (gates / trial).exists() and not (gates / "all").exists():
    time.sleep(0.05)
tuner.report_hyperparameter_tuning_metric("score", x, global_step=2)
tell("trained")
with tempfile.NamedTemporaryFile("w") as file:
    print(x, file=file, flush=True)
    storage.put(Path(file.name), os.environ["AIP_MODEL_DIR"] + "x.txt")
"""


class GatedSearch:
    def __init__(self, cli, google):
        self._cli, self._google = cli, google
        self._gates = cli.write("gates/events", "").parent

    def submit(self, tuning, **keys):
        keys |= {"image": IMAGE, "project": PROJECT, "env": {"GATES": str(self._gates)}}
        config = self._cli.config(program=PROGRAM, search=search(engine="packed", **tuning), **keys)
        return api.submit(api.load(config), wait=False)

    def events(self, what):
        whole_lines = (self._gates / "events").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, whole_lines) if event["what"] == what]

    def starts(self):
        return Counter(event["trial"] for event in self.events("began"))

    def await_starts(self, count):
        until(lambda: self.starts().total() >= count, 120)

    def let_through(self, *trials):
        for trial in trials:
            (self._gates / str(trial)).touch()

    @property
    def custom_job(self):
        return list(self._google.vertex.jobs.values())[-1]

    @property
    def machines(self):
        """The primary's first."""
        return list(self.custom_job.machines.values())

    def trial_on(self, machine):
        return [event["trial"] for event in self.events("began") if event["machine"] == machine.name][-1]

    def finish(self):
        self.let_through("all")
        until(lambda: self.custom_job.ended, 180)
        return api.status("demo")

    def assert_whole(self, run, count):
        assert (run.state, [trial.state for trial in run.trials]) == ("succeeded", ["succeeded"] * count)
        assert Counter(event["trial"] for event in self.events("trained")) == Counter(range(1, count + 1))
        for trial in run.trials:
            x = trial.parameters["x"]
            assert [tuple(pair) for pair in trial.measurements] == [(1, x / 2), (2, x)]
            assert float(self._google.blob(f"{trial.output}/x.txt").download_as_text()) == x
