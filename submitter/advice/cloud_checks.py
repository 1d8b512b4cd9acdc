"""What preflight asks of a job's Google project."""

from collections.abc import Iterator

from submitter.backends.vertex import preparation, readiness
from submitter.check import Check
from submitter.errors import SubmitError
from submitter.google import provision
from submitter.google.clients import Google
from submitter.job.model import Job


def cloud_checks(job: Job, project: str) -> Iterator[Check]:
    google, output = Google(project, job.location), preparation.output_of(job, project, "")

    def bucket() -> str:
        return provision.check_bucket(google, job, output) or f"{output} is in {job.location}."

    def inputs() -> str:
        if missing := preparation.missing_inputs(google, job):
            raise SubmitError(f"there is nothing at {', '.join(missing)}.")
        return "all are there."

    def repository() -> str:
        return provision.check_repository(google, job)

    probes = {"bucket": bucket, "inputs": inputs}
    if job.primary.program.is_built:
        probes["repository"] = repository
    for name, probe in probes.items():
        try:
            found = probe()
            yield Check(name, "warning" if found.startswith("cannot check") else "ok", found)
        except SubmitError as error:
            yield Check(name, "failed", str(error))
    demands = preparation.demands(job, project, output, builder=None)
    # The bucket and the repository are told above.
    rest = (entry for entry in readiness.check(google, demands) if entry.name not in ("bucket", "repository"))
    yield from (entry for entry in rest if entry.result != "ok")
