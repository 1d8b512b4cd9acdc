"""A tiny real job through every cloud step, and a check of each unconfirmed fact that we depend on.

It needs Docker, Google credentials and a project with billing. It states its cost and asks first.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from submitter import Job, Run, SubmitError, api, clock
from submitter.backends.vertex import jobs, preparation, provision, quote
from submitter.backends.vertex.logs import LATE_SECONDS
from submitter.cli.watcher import Watcher
from submitter.formats.request import RUN_LABEL
from submitter.job import cost

PROBE = """
import json, os, pathlib, sys, hypertune
print("probe says hello")
tuner = hypertune.HyperTune()
for step, value in ((1, 9), (2, 5)):
    tuner.report_hyperparameter_tuning_metric("score", value, step)
folder = pathlib.Path(os.environ["AIP_MODEL_DIR"].replace("gs://", "/gcs/", 1))
folder.mkdir(parents=True, exist_ok=True)
staged = pathlib.Path(sys.argv[[word.startswith("--data=") for word in sys.argv].index(True)][7:]).read_text()
variables = {name: value for name, value in os.environ.items() if name.startswith("CLOUD_ML_")}
(folder / "seen.json").write_text(json.dumps({"argv": sys.argv[1:], "env": variables, "staged": staged}))
"""
Fact = tuple[str, bool, object]  # what we rely on, whether it held, and what was seen


def smoke_jobs(folder: Path, place: dict) -> dict[str, Job]:
    (folder / "code").mkdir()
    (folder / "code/probe.py").write_text(PROBE)
    (folder / "rows.txt").write_text("staged")
    shared = place | {"image": "cpu", "machine": "e2-standard-4", "timeout": "10m", "source": str(folder / "code")}
    space = {"whole": {"type": "integer", "min": 5, "max": 6}, "listed": {"type": "discrete", "values": [128]}}
    search = {"metric": "score", "max_trials": 1, "parameters": space}
    probe = shared | {
        "command": ["python", "probe.py"],
        "args": ["--fixed"],
        "inputs": {"data": str(folder / "rows.txt")},
    }
    return {
        "managed": Job(name="smoke-managed", search=search, **probe),
        "steered": Job(name="smoke-steered", search=search | {"engine": "steered"}, **probe),
        "trainer": Job(name="smoke-trainer", args=["--data-name=airline-sample", "--max-steps=4"], **shared),
        "cancelled": Job(name="smoke-cancelled", command=["sleep", "600"], **shared),
    }


def listing_fact(run: Run) -> Fact:
    start = clock.now()
    found = jobs.await_listed(
        preparation.google_for(run), jobs.TUNING, {RUN_LABEL: run.id}, start + jobs.LISTING_SECONDS
    )
    return "a new job is listed by its label within a minute", found is not None, f"{clock.now() - start:.0f} s"


def result_facts(runs: dict[str, Run], folder: Path) -> Iterator[Fact]:
    managed, steered, trainer = runs["managed"], runs["steered"], runs["trainer"]
    seen = json.loads((api.fetch(managed, folder / "managed") / "seen.json").read_text())
    argv, variables = seen["argv"], seen["env"]
    yield "a staged input is read through /gcs/", seen["staged"] == "staged", seen["staged"]
    yield "tuned flags follow the fixed ones", argv[0] == "--fixed", argv
    yield "an integer arrives whole", bool({"--whole=5", "--whole=6"} & set(argv)), argv
    yield "a discrete value arrives as a float", "--listed=128.0" in argv, argv
    yield "a trial is told the metric's tag", variables.get("CLOUD_ML_HP_METRIC_TAG") == "score", variables
    yield "a trial has a job id and its number", {"CLOUD_ML_JOB_ID", "CLOUD_ML_TRIAL_ID"} <= variables.keys(), variables
    for name in ("managed", "steered"):
        value = api.best_trial(runs[name]).value
        yield f"a {name} trial's value is its last report", value == 5, value
    hello = [line for line in api.logs(managed) if "probe says hello" in line.text]
    yield f"log lines arrive within {LATE_SECONDS} s of the end", bool(hello), f"{len(hello)} line(s)"
    yield "log lines are labelled with their trial", bool(hello) and hello[0].trial == 1, hello[:1]
    usage = api.best_trial(api.status(managed, usage=True)).usage
    yield "usage comes back through structured log lines", bool(usage), usage and usage["seconds"]
    trial = api.best_trial(steered)
    overhead = trial.billed_seconds - (trial.usage or {}).get("seconds", 0)
    yield f"start-up takes at most {cost.OVERHEAD_SECONDS} s", overhead <= cost.OVERHEAD_SECONDS, f"{overhead:.0f} s"
    saved = sorted(path.name for path in api.fetch(trainer, folder / "trainer").iterdir())
    yield "the trainer stores its model in the bucket", "metadata.json" in saved, saved


def facts(planned: dict[str, Job], folder: Path, watcher: Watcher) -> Iterator[Fact]:
    runs: dict[str, Run] = {}
    try:
        for name, job in planned.items():
            runs[name] = api.submit(job, listener=watcher)
            if name == "managed":
                yield listing_fact(runs[name])
        api.cancel(runs["cancelled"])
        for name in runs:
            state = (run := api.wait(runs[name])).state
            yield (
                f"the {name} job ends as it should",
                state == ("cancelled" if name == "cancelled" else "succeeded"),
                run.reason or state,
            )
        yield from result_facts(runs, folder)
    finally:
        for run in runs.values():
            api.cancel(run)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", required=True)
    parser.add_argument("--region", default="us-central1")
    parser.add_argument("--repository")
    parser.add_argument("--yes", action="store_true")
    options = parser.parse_args()
    if not options.project:
        parser.error("name a project: make smoke PROJECT=my-project")
    with tempfile.TemporaryDirectory() as scratch:
        planned = smoke_jobs(Path(scratch), {key: getattr(options, key) for key in ("project", "region", "repository")})
        worst = sum(cost.total(job, quote.quote(job, None).rate.usd, job.timeout) for job in planned.values())
        summary = (
            f"Four small CPU jobs in {options.project} cost at most ${worst:.2f}, plus a bucket and an image's storage."
        )
        if not Watcher(yes=options.yes).confirm(summary):
            return 1
        try:
            provision.setup(planned["managed"], options.project, dry_run=False)
            held = []
            for claim, holds, seen in facts(planned, Path(scratch), Watcher(yes=True)):
                print(f"holds    {claim}" if holds else f"DIFFERS  {claim}: {seen}", flush=True)
                held.append(holds)
        except SubmitError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 1
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
