"""Which files a table is in, which of them are held out, and what their folders' names say."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from submit_trainer.runtime import storage
from submit_trainer.runtime.errors import InputError
from submit_trainer.tables.headings import listed
from submit_trainer.training.flags import BUILT_IN_TABLE, Options

AIRLINE_SAMPLE = Path(__file__).parents[1] / "data" / "airline-sample.parquet"
_TABLE_SUFFIXES = (".orc", ".parquet", ".pq", ".csv", ".tsv", ".csv.gz", ".tsv.gz")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Locations:
    training: list[str]
    held_out: list[str]


def _names(places: Sequence[str]) -> str:
    return listed((place.rpartition("/")[2] for place in places), 5)


def tables_among(found: list[str], note: Callable[[str], None]) -> list[str]:
    """A folder may hold a README beside its tables."""
    tables = [name for name in found if name.lower().endswith(_TABLE_SUFFIXES)] or found
    if others := sorted(set(found) - set(tables)):
        note(f"Leaving out {_names(others)}: not named as a CSV, Parquet or ORC table.")
    return tables


def of_data(options: Options, note: Callable[[str], None]) -> list[str]:
    if options.data_name == BUILT_IN_TABLE:
        return [str(AIRLINE_SAMPLE)]
    return tables_among(storage.find_data(options.data_input_path, options.data_name), note)


def by_their_names(places: list[str], note: Callable[[str], None]) -> Locations:
    """A file or folder named dev or val or, failing those, test is held out. Test data is never trained on."""
    folders = zip(*(place.split("/")[:-1] for place in places), strict=False)
    shared = "/".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, folders))

    def named(words: str) -> list[str]:
        in_file, in_folder = re.compile(rf"(^|[\W_])({words})($|[\W_])"), re.compile(rf"/({words})/")
        below = {place: place[len(shared) :].lower() for place in places}
        return [p for p, end in below.items() if in_file.search(end.rpartition("/")[2]) or in_folder.search(end)]

    validation, test = named("dev|val|valid|validation"), named("test")
    training = sorted(set(places) - {*validation, *test}, key=places.index)
    if not training or not (validation or test):
        return Locations(places, [])
    untouched = [place for place in test if validation and place not in validation]
    left = f", and leaving {_names(untouched)} untouched" if untouched else ""
    note(f"Holding out {_names(validation or test)}, for its name{left}.")
    return Locations(training, validation or test)


def for_trees(options: Options, note: Callable[[str], None]) -> Locations:
    places = of_data(options, note)
    if options.validation_path:
        held_out = tables_among(storage.find(options.validation_path), note)
        # In a container the same file can be mounted twice.
        training = [place for place in places if not any(_is_same(place, other) for other in held_out)]
        if not training:
            raise InputError("--validation-path names all the data, which leaves nothing to train on.")
        return Locations(training, held_out)
    if not options.split and options.cv_folds == 1:
        return by_their_names(places, note)
    if held_out := by_their_names(places, lambda message: None).held_out:
        note(f"Training on {_names(held_out)} too, as --split or --cv-folds says what is held out.")
    return Locations(places, [])


def _is_same(place: str, other: str) -> bool:
    return place == other or (os.path.exists(place) and os.path.exists(other) and os.path.samefile(place, other))


def partition_of(place: str) -> dict[str, str | None]:
    """Spark, Hive and pandas move a column out of the files, into folders such as region=north."""
    pairs = (folder.partition("=") for folder in place.split("/")[:-1])
    return {
        unquote(name): None if value == _NO_PARTITION else unquote(value)
        for name, sign, value in pairs
        if name and sign
    }


def partitions(places: Sequence[str]) -> list[dict[str, str | None]]:
    """For each place. A folder that all of them are in says nothing about a row."""
    found = [partition_of(place) for place in places]
    shared = {name for name, value in found[0].items() if all(each.get(name, "") == value for each in found)}
    return [{name: value for name, value in each.items() if name not in shared} for each in found]
