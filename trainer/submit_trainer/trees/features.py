"""The names and types of a table's features, as XGBoost takes them."""

import re
from collections.abc import Sequence

from submit_trainer.tables.dataset import Table
from submit_trainer.training.flags import Options


def feature_names(titles: Sequence[str]) -> list[str]:
    """XGBoost takes no brackets, less-than signs or control characters in a name, and no name twice."""
    names: dict[str, None] = {}
    for title in titles:
        name = re.sub(r"[\x00-\x1f]", " ", title).replace("[", "(").replace("]", ")").replace("<", " under ")
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def feature_types(table: Table, options: Options) -> list[str]:
    """Type c is split into sets of categories, and type q at a value."""
    all_in_sets = options.hpo_category_splits == "sets"
    features = table.encoding["features"]
    return ["c" if each["is_unordered"] or (all_in_sets and each["values"]) else "q" for each in features]
