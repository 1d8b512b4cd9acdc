"""`list --project` of 2,000 jobs on the fake Vertex, from an empty home, beside importing Google's client alone."""

import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace

from benchmarks.common import SCRATCH, submit
from submitter import Job, api
from submitter.job.ids import new_id
from tests.fakes.google import PROJECT, FakeGoogle
from tests.fakes.store import in_the_bucket
from tests.helpers import IMAGE

JOBS, ROUNDS = 2000, 5


def fill(google: FakeGoogle) -> None:
    """Half are ours, with a record, and half are gcloud's. The newest five still wait for a machine."""
    first, bucket = api.submit(Job(name="ours", image=IMAGE, project=PROJECT)), in_the_bucket(SCRATCH)
    request = json.dumps(google.vertex.only_job.request)
    for number in range(1, JOBS):
        run_id = new_id("ours")
        body = json.loads(request.replace(first.id, run_id)) | ({} if number % 2 else {"labels": {}})
        name = google.vertex.route("POST", str(first.resource).rpartition("/")[0], {}, json.dumps(body))["name"]
        job = google.vertex.jobs[name]
        if number < JOBS - 5:
            job.end("SUCCEEDED")
        if number % 2:
            output = str(first.output).replace(first.id, run_id)
            bucket.save(replace(first, id=run_id, resource=name, created=job.created, output=output))


def import_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import google.cloud.aiplatform"], check=True)
    return time.perf_counter() - start


def main() -> None:
    google = FakeGoogle(SCRATCH)
    google.add_bucket()
    google.vertex.runs_jobs = False
    os.environ |= {"SUBMIT_API_ENDPOINT": google.url, "SUBMIT_HOME": str(SCRATCH / "submitter")}
    fill(google)
    ours, imports = [], []
    for number in range(ROUNDS):
        os.environ["SUBMIT_HOME"], before = str(SCRATCH / f"home-{number}"), len(google.requests)
        ours.append(submit("list", "--project", PROJECT, "--limit", "20")[0])
        requests = len(google.requests) - before
        imports.append(import_seconds())
    ratio = statistics.median(each / other for each, other in zip(ours, imports, strict=True))
    print(f"The newest 20 of {JOBS:,}: {statistics.median(ours):.2f} s (at most {max(ours):.2f}), {requests} requests")
    print(f"Importing google.cloud.aiplatform: {statistics.median(imports):.2f} s; the ratio is {ratio:.2f}")
    seconds, text = submit("list", "--project", PROJECT, "--json")
    print(f"All of them: {len({job['id'] for job in json.loads(text)}):,} in {seconds:.0f} s")
    google.close()


if __name__ == "__main__":
    main()
