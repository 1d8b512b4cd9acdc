"""The Python API, which the command line uses too. `submitter` exports its public part."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from submit_trainer.runtime.objects import is_in_cloud
from submit_trainer.training.outputs import METADATA
from submitter import clock
from submitter.backends import finding, registry
from submitter.backends.base import Backend, move_without_overwriting
from submitter.backends.registry import backend_for
from submitter.errors import InputError, SubmitError
from submitter.formats.config import Config as Config
from submitter.history import copies
from submitter.history.record import Record
from submitter.job.ids import new_id
from submitter.job.log_line import LogLine
from submitter.job.model import BackendName
from submitter.job.model import Job as Job
from submitter.job.program import Trainer
from submitter.job.state import Run as Run
from submitter.job.state import Trial as Trial
from submitter.listener import Listener as Listener
from submitter.safe_text import masked, present_secrets, printable

_SILENT = Listener()


def _as_settings(overrides: Mapping[str, object] | None) -> dict[str, str]:
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in (overrides or {}).items()}


def load(
    path: str | os.PathLike[str],
    overrides: Mapping[str, object] | None = None,
    variables: Mapping[str, str] | None = None,
) -> Config:
    """Read and check a config in any dialect. `overrides` are dotted native keys; `variables` fill placeholders."""
    from submitter.formats import load as loading

    return loading.load(path, _as_settings(overrides), variables)


def _checked(config: Config | Job) -> Config:
    from submitter.formats import load as loading

    return config if isinstance(config, Config) else loading.reload(config, {})


def render(config: Config | Job) -> dict[str, Any]:
    """The body of the request that Vertex would get, offline. For a steered job, that of its first trial."""
    from submitter.backends.vertex import preparation

    return preparation.dry_request(_checked(config).job)


def _backend(run: Run, listener: Listener) -> Backend:
    return backend_for(run, Record(), listener)


def draft(config: Config, name: BackendName, listener: Listener) -> Run:
    """A run that has its id and its provenance, and nothing prepared."""
    from submitter.history import provenance

    store, traits = Record(), registry.traits_for(name, config.job)
    backend = registry.open_backend(traits, store, listener)
    job, earlier = backend.settle(config.job), config.uploads_of
    fingerprint = partial(backend.fingerprint, job)
    if earlier:
        inputs = earlier.provenance.inputs | provenance.remote_fingerprints(job, fingerprint)
        known = dataclasses.replace(earlier.provenance, inputs=inputs)
    else:
        known = provenance.capture(job, store.home, fingerprint, listener.note)
    known = dataclasses.replace(known, submitted_with=config.typed, config_file=config.file)
    run = Run(new_id(job.name), job, name, "submitting", clock.now(), managed=traits.runs_by_itself, provenance=known)
    if earlier:
        run.images, run.inputs = earlier.images, earlier.places[0].inputs if earlier.places else earlier.inputs
    return run


def submit(
    config: Config | Job,
    *,
    wait: bool | None = False,
    warm_start: Run | None = None,
    listener: Listener = _SILENT,
) -> Run:
    """Start a job. With `wait=None` it waits unless Vertex manages the job, as the command line does."""
    from submitter.history import provenance
    from submitter.search import earlier_searches

    config = _checked(config)
    run = draft(config, config.backend()[0], listener)
    backend, traits = _backend(run, listener), registry.traits_of(run)
    if warm_start:
        is_alike = provenance.is_alike(warm_start, run.job, run.provenance, Record(), uses_images=traits.uses_images)
        run = earlier_searches.warmed(
            run, warm_start, listener, is_managed=not traits.has_our_loop, has_same_files=is_alike
        )
    return _go_on(backend, backend.submit(run), wait, listener)


def _go_on(backend: Backend, run: Run, wait: bool | None, listener: Listener) -> Run:
    listener.submitted(run)
    return backend.follow(run) if (not run.managed if wait is None else wait) else backend.detach(run)


def _check_unchanged(run: Run, listener: Listener, *, as_submitted: bool) -> None:
    from submitter.history import provenance
    from submitter.search.extension import refusal

    # On Vertex, trials read the image and the uploads of the time. A managed job's must be made again.
    has_copies = run.placement is not None and run.job.engine != "managed"
    code, data = changes_since(run, run.job, configs=[run.provenance.config_file])
    if has_copies and as_submitted:
        data = [location for location in data if is_in_cloud(location)]
    is_avoidable = has_copies or (run.placement is None and not data and (run.provenance.code or run.images))
    escape = " To go on with the job's own copy, add --as-submitted." if is_avoidable else ""
    if data:
        escape = "" if any(map(is_in_cloud, data)) else escape
        raise refusal(run, f"the data differs from that of {run.id}: {', '.join(data)} changed.{escape}")
    if code and not (as_submitted and is_avoidable):
        raise refusal(run, f"the code differs from that of {run.id}: {'; '.join(code)}.{escape}")
    if not run.provenance.version:
        listener.note(f"Warning: {run.id} is too old for its code and data to be checked. They must be unchanged.")
    if copies.is_adopted(run, Record()):
        listener.note("It was submitted from another machine, and goes on with its own image and uploaded inputs.")
    elif provenance.is_config_edited(run, Record()):
        listener.note(f"Warning: {run.provenance.config_file} has been edited, and is not read again. Use --set.")


def extend(
    job: Run | str,
    *,
    trials: int | None = None,
    time: float | str | None = None,
    overrides: Mapping[str, object] | None = None,
    as_submitted: bool = False,
    wait: bool | None = False,
    listener: Listener = _SILENT,
) -> Run:
    """Add trials or time to a search that has ended. `overrides` are dotted keys for its ranges and limits."""
    from submitter.search import extension

    run = status(job, usage=True, listener=listener)
    request = extension.Request(trials, time, _as_settings(overrides), not copies.is_adopted(run, Record()))
    longer = extension.extended(run, request)
    _check_unchanged(run, listener, as_submitted=as_submitted)
    _ask_about_secrets(run, listener)
    listener.note(extension.describe(run, longer))
    backend = _backend(longer, listener)
    return _go_on(backend, backend.reopen(run, longer), wait, listener)


def changes_since(
    run: Run, job: Job, *, offline: bool = False, configs: Collection[str | None] = ()
) -> tuple[list[str], list[str]]:
    """How a job's code, and which of its inputs, now differ from what an earlier run was submitted with."""
    from submitter.history import provenance

    store = Record()
    remote = (lambda uri: None) if offline else partial(backend_for(run, store, _SILENT).fingerprint, run.job)
    if copies.is_adopted(run, store):
        return [], provenance.remote_data_changes(run, job, remote)
    try:
        code = list(provenance.code_changes(run, job, store, configs))
    except SubmitError as error:
        code = [str(error)]
    return code, provenance.data_changes(run, job, remote)


def _tell_of_changes(run: Run, listener: Listener) -> None:
    if run.finished or run.managed or Record().is_leased(run.id):
        return
    code, data = changes_since(run, run.job)
    if code:
        fate = " It goes on with the code as submitted." if run.provenance.code or run.images else ""
        listener.note(f"The code differs from that of {run.id}: {'; '.join(code)}.{fate}")
    for location in data:
        was_uploaded = run.inputs and not is_in_cloud(location)
        fate = "the copy that was uploaded then" if was_uploaded else "the new data, unlike the earlier ones"
        listener.note(f"Warning: the data differs from that of {run.id}: {location} changed. Trials will read {fate}.")


def find(
    job: Run | str,
    *,
    project: str | None = None,
    region: str | None = None,
    prefer_own: bool = False,
    listener: Listener = _SILENT,
) -> Run:
    """A job as last seen, from this machine or else from a project, in any region unless one is given.

    With a project, a name means that project's newest job of the name, unless `prefer_own` and this machine has one.
    """
    record = Record()
    if isinstance(job, Run) and (run := record.look_for(job.id)):
        return run
    reference, project = (job, project) if isinstance(job, str) else (job.id, project or job.job.project)
    return finding.find(reference, project, region, record, listener, prefer_own=prefer_own)


def status(job: Run | str, *, usage: bool = False, listener: Listener = _SILENT) -> Run:
    """The job as it is now. `job` is a run, an id or its prefix, a name, or a Vertex resource name."""
    run = find(job, listener=listener)
    return _backend(run, listener).refresh(run, usage=usage)


def _ask_about_secrets(run: Run, listener: Listener) -> None:
    """Whoever can write in the bucket chose which of this shell's variables the job gets."""
    names = ", ".join(run.job.secret_env)
    warning = f"{run.id} was submitted from another machine. Its new trials would get this shell's {names}."
    if names and copies.is_adopted(run, Record()) and not listener.confirm(warning):
        raise SubmitError("nothing was started.")


def _to_carry_on(job: Run | str, listener: Listener) -> Run:
    run = find(job, listener=listener)
    if not run.finished and (run.job.engine != "managed" or run.places):
        _ask_about_secrets(run, listener)
    _tell_of_changes(run, listener)
    return run


def wait(job: Run | str, *, listener: Listener = _SILENT) -> Run:
    """Block until the job ends, carrying it on first if it was interrupted."""
    run = _to_carry_on(job, listener)
    return _backend(run, listener).follow(run)


def detach(job: Run | str, *, listener: Listener = _SILENT) -> Run:
    run = _to_carry_on(job, listener)
    return _backend(run, listener).detach(run)


def delete(job: Run | str, *, keep_best: bool = False, listener: Listener = _SILENT) -> int:
    """Remove a finished job, or only the files of all its trials but the best. Returns how many bytes went."""
    from submitter.backends.deletion import Deletion

    deletion = Deletion(status(job, listener=listener), Record(), listener, keep_best=keep_best)
    if not listener.confirm(deletion.describe()):
        raise SubmitError("nothing was deleted.")
    deletion.carry_out()
    return deletion.size


def cancel(job: Run | str, *, listener: Listener = _SILENT) -> Run:
    run = find(job, listener=listener)
    return run if run.finished and not run.is_pieced_together else _backend(run, listener).cancel(run)


def best_trial(job: Run | str, *, listener: Listener = _SILENT) -> Trial:
    run = status(job, listener=listener)
    if run.is_pieced_together:
        raise SubmitError(f"only the machine that submitted {run.id} knows its best trial. `fetch` takes --trial N.")
    if run.best is None:
        raise SubmitError(f"{run.id} is {run.state}, and no trial of it has succeeded.")
    return run.best


def fetch(
    job: Run | str,
    folder: str | os.PathLike[str] | None = None,
    *,
    trial: int | None = None,
    listener: Listener = _SILENT,
) -> Path:
    """Copy the best trial's model, or another's, into a folder. Nothing there is overwritten."""
    run = status(job, listener=listener)
    chosen = best_trial(run) if trial is None else trial_of(run, trial)
    destination = Path(folder or f"{run.id}-trial-{chosen.id}").absolute()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".submit-fetch-") as scratch:
        if chosen.output:
            _backend(run, listener).download(run, chosen.output, Path(scratch))
        if not any(path.is_file() for path in Path(scratch).rglob("*")):
            where = chosen.output or "no folder, as the job has no output folder"
            raise SubmitError(
                f"trial {chosen.id} saved nothing in AIP_MODEL_DIR ({where}), or it has been deleted. "
                "`submit preflight` shows what to list under `outputs`."
            )
        move_without_overwriting(Path(scratch), destination)
    return destination


def model_facts(run: Run, listener: Listener = _SILENT) -> dict[str, Any]:
    """The metadata of the best trial's model, where our trainer saved one."""
    if not run.best or not run.best.output or not isinstance(run.job.primary.program, Trainer):
        return {}
    try:
        content = _backend(run, listener).read(run, f"{run.best.output.rstrip('/')}/{METADATA}")
        facts = json.loads(content or "{}")
    except (SubmitError, ValueError) as error:
        listener.note(f"Warning: the best model's {METADATA} cannot be read: {error}")
        return {}
    return facts if isinstance(facts, dict) else {}


def trial_of(run: Run, number: int) -> Trial:
    for trial in run.trials:
        if trial.id == number:
            return trial
    raise InputError(f"{run.id} has no trial {number}; it has {len(run.trials)} so far.")


def logs(job: Run | str, *, follow: bool = True, listener: Listener = _SILENT) -> Iterator[LogLine]:
    run = find(job, listener=listener)
    secrets = present_secrets(run.job.secret_env)
    if registry.traits_of(run).is_rented and len(secrets) < len(run.job.secret_env):
        listener.note(f"Warning: this shell lacks some of {', '.join(run.job.secret_env)}, so those cannot be masked.")
    for line in _backend(run, listener).logs(run, follow=follow):
        yield dataclasses.replace(line, text=masked(printable(line.text), secrets), task=printable(line.task))


def recent(
    limit: int, listener: Listener = _SILENT, *, project: str | None = None, region: str | None = None
) -> list[Run]:
    """This machine's or a project's, newest first. A job that Vertex cannot be asked about is listed as last seen."""
    record, unreachable = Record(), set()
    if project or region:
        return finding.directory(project, region, record, listener).newest(limit)
    runs = record.newest(limit)
    for index, run in enumerate(runs):
        place = (run.backend, run.job.project)
        if not run.finished and place not in unreachable:
            try:
                runs[index] = backend_for(run, record, listener).refresh(run)
            except SubmitError as error:
                unreachable.add(place)
                listener.note(f"Jobs in {run.job.project} are shown as last seen: {error}")
    return runs
