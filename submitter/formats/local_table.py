"""Opens the start of a table on this machine, so that a wrong column or metric shows before any trial."""

from collections.abc import Iterator
from pathlib import Path

from submit_trainer.runtime import objects
from submit_trainer.runtime.errors import InputError as TableError
from submit_trainer.training import flags
from submitter.job import trainer_checks
from submitter.job.findings import Finding
from submitter.job.model import Job

_MOST_FILES = 50


def _check(options: flags.Options, awaited: str | None) -> None:
    from submit_trainer.tables import choosing, headings, locations
    from submit_trainer.tables.column_scan import ColumnScan
    from submit_trainer.tables.files import TableFile, check_label
    from submit_trainer.tables.settings import TableSettings

    settings = TableSettings.of(options, flags.chosen_metric(options, awaited))
    where = locations.for_trees(options, lambda message: None)
    places = [*where.training, *where.held_out]
    tables = list(map(TableFile, map(Path, places), locations.partitions(places)))
    check_label(tables[:_MOST_FILES], settings.label)
    every_heading = dict.fromkeys(name for file in tables[:_MOST_FILES] for name in file.headings())
    if every_heading and len(tables) <= _MOST_FILES:  # or a later file may have the column
        settings.check(every_heading, "the table")
    scan = ColumnScan([name for name in every_heading if headings.key(name) != headings.key(settings.label)])
    scan.add_start(tables[0])
    choosing.check_start_of_label(scan, settings)


def findings(job: Job) -> Iterator[Finding]:
    options = trainer_checks.first_options(job)
    if not options or not flags.grows_trees(options):
        return
    if options.data_name == flags.BUILT_IN_TABLE and options.label == "ArrDelayBinary" and not options.split:
        return  # the example starts quicker without Arrow
    places = (options.data_input_path or options.data_name, options.validation_path)
    if any(place and objects.is_in_cloud(place) for place in places):
        return
    try:
        _check(options, job.metric)
    except TableError as error:
        yield Finding(trainer_checks.blamed(job, job.primary, str(error)), str(error))
