"""`submit-predict MODEL TABLE`: answers as CSV, a batch at a time, or scores as JSON."""

import argparse
import csv
import functools
import io
import json
import os
import sys
from collections.abc import Iterable
from typing import Any

from submit_trainer.runtime import imports
from submit_trainer.runtime.errors import TrainerError
from submit_trainer.tables import files, headings
from submit_trainer.text.spreadsheets import spreadsheet_safe
from submit_trainer.trees import scores
from submit_trainer.trees.saved import SavedModel as SavedModel


def _distinct_headings(model: SavedModel, keep: list[str], with_probabilities: bool) -> list[str]:
    taken = {headings.key(name) for name in keep}
    names = list(keep)
    for name in [model.encoding.label.name, *(f"P({each})" for each in model.classes if with_probabilities)]:
        while headings.key(name) in taken:
            name = f"predicted {name}"
        names.append(name)
    return names


def _print_rows(rows: Iterable[Iterable[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    sys.stdout.write(text.getvalue())


def _print_answers(model: SavedModel, table: str, keep: list[str], with_probabilities: bool) -> None:
    if with_probabilities:
        model.check_has_classes()
    # It waits for the first answers, so that a table which is refused prints nothing.
    header = [list(map(spreadsheet_safe, _distinct_headings(model, keep, with_probabilities)))]
    safe = functools.lru_cache(maxsize=1000, typed=True)(spreadsheet_safe)
    for batch, output in model.outputs(table):
        kept = (batch[headings.find(batch, name, os.path.basename(table), "--keep")] for name in keep)
        columns: list[Iterable[Any]] = [map(spreadsheet_safe, column.to_pylist()) for column in kept]
        answers = model.answers(output)
        columns.append(map(safe, answers) if model.classes else answers)
        columns += scores.probabilities(output).T.tolist() if with_probabilities else []
        _print_rows([*header, *zip(*columns, strict=True)])
        header = []
    _print_rows(header)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="submit-predict", description="Print a prediction for each row, as CSV.")
    parser.add_argument("model", help="the folder that training or `submit fetch` wrote")
    parser.add_argument("table", help="a CSV, Parquet or ORC file, or a folder of them, with the model's features")
    parser.add_argument("--keep", default="", metavar="A,B", help="print these columns of the table too, such as an id")
    parser.add_argument("--probabilities", action="store_true", help="add each class's probability")
    parser.add_argument("--score", action="store_true", help="print every metric that applies instead, as JSON")
    arguments = parser.parse_args()
    if arguments.score and (arguments.keep or arguments.probabilities):
        parser.error("--score prints no rows, so it takes no --keep or --probabilities")
    return arguments


def main() -> None:
    arguments = _arguments()
    imports.hide("sklearn")
    note: files.Note = functools.cache(lambda message: print(message, file=sys.stderr))
    try:
        model = SavedModel(arguments.model, note)
        if arguments.score:
            print(json.dumps(model.score(arguments.table)))
        else:
            keep = list(dict.fromkeys(arguments.keep.split(","))) if arguments.keep else []
            _print_answers(model, arguments.table, keep, arguments.probabilities)
        sys.stdout.flush()
    except TrainerError as error:
        print(f"submit-predict: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except BrokenPipeError:  # the reader has all that it wants, as `head` has
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
