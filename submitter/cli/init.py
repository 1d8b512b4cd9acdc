from pathlib import Path
from typing import Annotated

import typer

from submitter import paths
from submitter.cli import options, terminal
from submitter.errors import InputError


def _check_absent(target: Path) -> None:
    if target.exists():
        raise InputError(f"{target} exists already, and was left as it is.")


def _write_example(folder: Path) -> Path:
    examples, target = paths.bundled("job_configs"), folder / "example.json"
    _check_absent(target)
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("example.json", "submit.schema.json"):  # the schema lets an editor complete the keys
        if not (folder / name).exists():
            (folder / name).write_bytes((examples / name).read_bytes())
    return target


def _write_for_table(folder: Path, data: str, label: str, metric: str | None) -> Path:
    from submitter.advice import table_config, table_survey

    target = folder / f"{table_config.stem(data)}.yaml"
    _check_absent(target)
    found = table_survey.survey(data, label, metric)
    for note in [*found.notes, *table_config.decisions(found), *table_config.warnings(found)]:
        terminal.note(note)
    folder.mkdir(parents=True, exist_ok=True)
    target.write_text(table_config.text(found, data, folder), encoding="utf-8")
    terminal.say(table_config.headline(found))
    return target


def command(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Default: here.", show_default=False)] = Path(),
    data: Annotated[str | None, typer.Option(metavar="FILE", help="A table, or a folder of them.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="With --data: the column to predict.")] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --data: what to tune for. Default: the label decides.")
    ] = None,
) -> None:
    """Write a config that runs as it is: an example, or a search on your own table."""
    if folder.is_file():
        raise InputError(
            f"init takes a folder to write in, not {folder}. For a table, give --data FILE --label COLUMN."
        )
    if data and label:
        target = _write_for_table(folder, data, label, metric)
    elif (data, label, metric) == (None, None, None):
        target = _write_example(folder)
    else:
        raise InputError("for your own table, give both --data FILE and --label COLUMN, the column to predict.")
    terminal.say(f"Wrote {target}. Run it:\n  submit train {options.as_typed(config=target)}")
