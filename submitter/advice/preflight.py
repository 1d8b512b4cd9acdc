"""The cheap proof before the expensive run: one short trial here, and what it shows of the program."""

import re
import secrets
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from submit_trainer.runtime.metrics.lines import Lines
from submitter.advice import config_hints, flag_hints
from submitter.advice.cloud_checks import cloud_checks
from submitter.advice.config_hints import WrittenFile
from submitter.advice.rehearsal import Rehearsal, recurring_point, rehearse
from submitter.check import Check
from submitter.history.logs import read_log
from submitter.job import adapting
from submitter.job.arguments import flag_value, with_flag
from submitter.job.launch import JOB_DIR_FLAG, as_received, tuned_words
from submitter.job.model import BackendName, Job
from submitter.job.program import Trainer
from submitter.job.space import Point, first_point
from submitter.listener import Listener
from submitter.search.plans import Seen

_MOUNTED_FORM = 'os.environ["AIP_MODEL_DIR"].replace("gs://", "/gcs/", 1)'
_LINES_LOOKED_AT = 5000


def _has_files(folder: Path) -> bool:
    return any(path.is_file() for path in folder.rglob("*"))


def _model_would_be_lost(job: Job, how: str) -> Check:
    if flag_value(job.args, JOB_DIR_FLAG):
        folder, change = "--job-dir or AIP_MODEL_DIR", "Give it {{model_dir}} as its --job-dir."
    else:
        folder, change = "AIP_MODEL_DIR", 'Add:\n\nenv: {AIP_MODEL_DIR: "{{model_dir}}/"}'
    if not job.primary.program.uses_wrapper and not job.dockerfile:
        change = f"Write to {_MOUNTED_FORM} instead, which works in both places."
    return Check(
        "outputs",
        "warning",
        f"the program treats {folder} as a local path{how}. On Vertex it is a gs:// URI, and only paths under /gcs/ "
        f"reach the bucket, so the model would be lost. {change}",
    )


def _on_a_uri(rehearsal: Rehearsal, point: Point, seconds: float) -> tuple[Seen | None, Check | None]:
    """Runs with AIP_MODEL_DIR as a gs:// URI, to see what the program does with one.

    Returns what was seen of the trial, or None if the made-up bucket is what ended it; and a check of its outputs,
    or None if nothing was learnt of them.
    """
    bucket, runner = f"submit-preflight-{secrets.token_hex(8)}", rehearsal.runner
    with runner.watch_bucket(bucket, rehearsal.store.home) as (mounted, mistaken):
        runner.told_output = f"gs://{bucket}"
        _, seen = rehearsal.trial(point, lambda now: now.seconds > seconds)
        runner.told_output = None
        assert seen.exit
        tail = seen.exit.tail if seen.exit.outcome == "failed" else ""
        if _has_files(mistaken):
            return seen, _model_would_be_lost(rehearsal.run.job, "")
        if _has_files(mounted):
            return seen, Check("outputs", "ok", "the program writes through /gcs/, which Vertex mounts.")
        if re.search(r"(No such file|does not exist|Permission denied|Errno).*gs:", tail, re.IGNORECASE):
            return None, _model_would_be_lost(rehearsal.run.job, ", and fails on a URI")
        failed_on_the_bucket = bucket in tail or re.search("/gcs|credentials", tail, re.IGNORECASE)
        return (None if failed_on_the_bucket else seen), None


@dataclass
class _Evidence:
    """What one trial did."""

    job: Job
    seen: Seen
    is_cut_short: bool
    lines: list[str]
    files: list[WrittenFile]


def _printed_lines(rehearsal: Rehearsal) -> list[str]:
    """The latest trial's, without our own."""
    log = read_log(rehearsal.store.folder(rehearsal.run.id), lambda: False)
    trial = rehearsal.run.trials[-1].id
    texts = (line.text for line in log if line.trial == trial and line.task == "workerpool0-0")
    last = deque((text for text in texts if not text.startswith("usage: CPU") and "\n" not in text), _LINES_LOOKED_AT)
    return Lines().feed("\n".join(last).encode(errors="replace"), is_last=True).lines


def _failure(evidence: _Evidence, sent: str) -> Check | None:
    end = evidence.seen.exit
    assert end
    if evidence.is_cut_short or not end.error:
        return None
    hint = flag_hints.hint(evidence.job, "\n".join(evidence.lines[-500:]))
    if hint or flag_hints.REFUSAL.search(end.tail):
        return Check("flags", "failed", f"the program refused its flags.{end.tail}" + (f"\n{hint}" if hint else ""))
    flags = f"\n  Its tuned flags were: {sent}" if sent else ""
    return Check("run", "failed", f"the program {end.error}{end.tail}{flags}")


def _missing_metric(evidence: _Evidence, wanted: str) -> str:
    job, end, others = evidence.job, evidence.seen.exit, evidence.seen.reports.other_tags
    if wanted in job.metrics and end and end.silence:
        cause = end.silence
    elif others and wanted not in job.metrics:
        reported = ", ".join(map(repr, others))
        return f"the job waits for {wanted!r}, but the program reports {reported}."
    elif evidence.is_cut_short:
        cause = f"the program did not report {wanted!r} in time; raise --seconds, or shorten the run with --set."
    else:
        cause = f"the program did not report {wanted!r} through hypertune."
    if job.primary.program.is_trainer:
        return cause
    if advice := config_hints.mlflow_advice(evidence.files, wanted):
        return (
            f"{cause}\nIt logs to MLflow's database. This has it log to files, and reads the metric there:\n\n{advice}"
        )
    if block := config_hints.metrics_block(wanted, evidence.lines, evidence.files):
        return f"{cause}\nIt does give these numbers. Check that the first is the one to tune, and paste:\n\n{block}"
    return cause if evidence.is_cut_short else f"{cause} It printed and wrote no named number either."


def _metric_checks(evidence: _Evidence) -> Iterator[Check]:
    job, reports = evidence.job, evidence.seen.reports
    if job.metric and reports.diverged:
        yield Check("metric", "failed", f"the last {job.metric} is NaN or infinite.")
    elif job.search and job.search.measurement == "last" and reports.series.step_warning:
        yield Check("metric", "warning", f"{reports.tag} is reported, but {reports.series.step_warning}")
    elif curve := reports.series.curve:
        listed = ((name, value) for name, value in reports.last_values.items() if name in job.metrics)
        others = "".join(
            f", {name} = {value:.6g}" for name, value in listed if name != reports.tag and value is not None
        )
        yield Check("metric", "ok", f"{reports.tag} = {curve[-1][1]:.6g}{others}")
    elif wanted := job.followed_metric:
        yield Check("metric", "failed", _missing_metric(evidence, wanted))
    elif block := config_hints.metrics_block(None, evidence.lines, evidence.files):
        yield Check("metric", "skipped", f"the job needs none. To keep the numbers that it gives, paste:\n\n{block}")


def _nothing_saved(evidence: _Evidence, seconds: float) -> Check:
    if block := config_hints.outputs_block(evidence.files):
        said = "nothing was saved where Vertex keeps it. To keep what the program saved where it stands, paste:"
        return Check("outputs", "warning", f"{said}\n\n{block}")
    if evidence.is_cut_short:
        return Check("outputs", "warning", f"not seen: the trial was stopped after {seconds:g} s. Raise --seconds.")
    return Check(
        "outputs",
        "warning",
        "nothing was saved where Vertex keeps it, or in the working folder. If a flag tells the program where to "
        f"save, give it {{{{model_dir}}}} under `args`. Otherwise it must write to {_MOUNTED_FORM}.",
    )


def _tuned_part(job: Job, point: Point) -> str:
    """The words that the parameters added to the command line, or changed in it."""
    if not job.search:
        return ""
    if not adapting.needs(job, job.primary):
        return " ".join(tuned_words(job, point))
    fixed = {*job.primary.command, *job.primary.args}
    return " ".join(word for word in as_received(job, job.primary, point, {}) if word not in fixed)


def _trial_checks(job: Job, backend: BackendName, seconds: float, listener: Listener) -> Iterator[Check]:
    ours = isinstance(job.primary.program, Trainer)
    if ours and not (job.search and "max-steps" in job.search.parameters):
        job = job.model_copy(update={"args": with_flag(job.args, "--max-steps", "4")})
    point = first_point(job.search.parameters) if job.search else {}
    point |= recurring_point(job)
    with rehearse(job, backend, listener) as rehearsal:
        surveys: list[list[WrittenFile]] = [[]]
        rehearsal.runner.on_survey = None if ours else surveys.append
        seen, outputs = (None, None) if ours or adapting.keeps_files(job) else _on_a_uri(rehearsal, point, seconds)
        if seen is None:
            trial, seen = rehearsal.trial(point, lambda now: now.seconds > seconds)
            if outputs is None and _has_files(Path(str(trial.output))):
                where = "the model folder" if adapting.keeps_files(job) else "AIP_MODEL_DIR"
                outputs = Check("outputs", "ok", f"the model lands in {where}.")
        evidence = _Evidence(job, seen, rehearsal.cut_short, _printed_lines(rehearsal), surveys[-1])
        doubt = rehearsal.run.trials[-1].warning if adapting.needs(job, job.primary) else None
    sent = _tuned_part(job, point)
    if failure := _failure(evidence, sent):
        yield from filter(None, [failure, outputs])
        return
    yield Check("flags", "ok", f"accepted {sent or 'its arguments'}")
    yield from _metric_checks(evidence)
    yield outputs or _nothing_saved(evidence, seconds)
    if doubt:
        yield Check("trial", "warning", doubt)


def preflight(job: Job, backend: BackendName, seconds: float, listener: Listener) -> Iterator[Check]:
    if job.project:
        yield from cloud_checks(job, job.project)
    yield from _trial_checks(job, backend, seconds, listener)
