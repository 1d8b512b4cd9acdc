"""Everything before a search on Vertex is carried on: the checks and the price of what is left of it."""

from dataclasses import replace

from submitter import clock
from submitter.backends.vertex import preparation, readiness
from submitter.backends.vertex.quote import quote
from submitter.errors import InputError, SubmitError
from submitter.google.clients import Google
from submitter.history.store import Store
from submitter.job import remainder
from submitter.job.state import Run
from submitter.listener import Listener


def _from_managed(rest: Run, google: Google, store: Store, listener: Listener) -> Run:
    """Our loop may need more in the image, so that is built as for a new job. One that is named keeps its digest."""
    preparation.check_image(rest.job, listener)
    ready = preparation.prepared(rest, google, store, listener)
    pinned = {image: uri for image, uri in rest.images.items() if image not in rest.job.built_images()}
    digests = {image: digest for image, digest in rest.provenance.images.items() if image in pinned}
    provenance = replace(ready.provenance, images=ready.provenance.images | digests)
    return replace(ready, images=ready.images | pinned, provenance=provenance, managed=rest.job.packed)


def prepared(before: Run, longer: Run, google: Google, store: Store, listener: Listener) -> Run:
    left = remainder.usd_left(longer, clock.now())
    rest = replace(longer, job=remainder.job_left(longer).model_copy(update={"budget_usd": left}))
    try:
        price = quote(rest.job, store)
    except InputError as error:
        if left is None:
            raise
        raise InputError(f"${left:,.2f} of the budget is left. {error} Its total is --set budget_usd=USD.") from error
    if before.job.engine == "managed":
        return replace(_from_managed(rest, google, store, listener), job=longer.job)
    preparation.resolved(longer)  # its secrets must be in this shell
    demands = preparation.demands(rest.job, google.project, longer.output, None)
    readiness.require(google, replace(demands, upload_bucket=None), listener)
    if not listener.confirm(price.describe(google.project)):
        raise SubmitError("nothing was submitted.")
    return replace(longer, timeout=price.timeout)
