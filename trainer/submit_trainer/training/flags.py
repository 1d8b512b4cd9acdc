"""The trainer's flags. Standard library only, so that `submit validate` can run the real parser."""

import argparse
import difflib
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from submit_trainer.runtime.errors import InputError
from submit_trainer.training import metrics
from submit_trainer.training.metrics import ACCURACY_TAG as ACCURACY_TAG
from submit_trainer.training.metrics import RMSE_TAG as RMSE_TAG

BUILT_IN_TABLE = "airline-sample"
_BUILT_IN_PICTURES = ("mnist", "fashion-mnist")
BUILT_IN_DATA = (BUILT_IN_TABLE, *_BUILT_IN_PICTURES)
_MOST_CUML_BINS = 1024


@dataclass(frozen=True)
class ModelType:
    module: str  # has train(options)
    image: str  # the built-in image that runs it on a GPU
    defaults: Mapping[str, object]  # exactly the model-specific flags that it reads
    hidden_imports: tuple[str, ...] = ()  # on a CPU, packages that its libraries would load for nothing


_TABLE = {
    "hpo_max_depth": 16,
    "hpo_num_bins": 64,
    "cv_folds": 1,
    "task": "auto",
    "label": "ArrDelayBinary",
    "ignore_columns": None,
    "categorical_columns": None,
    "split": None,
    "validation_path": None,
    "class_weight": "none",
    "weight_column": None,
    "positive_class": None,
    "threshold": None,
    "all_rows": False,
    "hpo_trend": "learn",
}
_FOREST = {"hpo_num_est": 100, "hpo_max_features": 1.0}
_BOOSTING = {
    "hpo_num_boost_round": 100,
    "hpo_lr": 0.3,
    "hpo_alpha": 0.0,
    "hpo_lambda": 1.0,
    "hpo_gamma": 0.0,
    "hpo_subsample": 1.0,
    "hpo_colsample": 1.0,
    "hpo_min_child_weight": 1.0,
    "hpo_category_splits": "ordered",
    "patience": None,
    "bag_folds": 1,
}
_DENSE = {"hpo_layers": 1, "hpo_units": 128, "hpo_lr": 1e-3, "hpo_batch_size": 128, "epochs": 10}
_BERT = {"hpo_lr": 2e-5, "hpo_batch_size": 32, "epochs": 3, "max_length": 128, "padding": "batch"}
_BERT_INPUT = {"bert_model": "hf://google-bert/bert-base-uncased", "text_columns": None, "label": None}
_KERAS = {"checkpoint_seconds": 600.0, "precision": "auto"}
_TREES_MODULE = "submit_trainer.trees.task"


def _tree_model(defaults: Mapping[str, object]) -> ModelType:
    return ModelType(_TREES_MODULE, "rapids", {**_TABLE, **defaults}, hidden_imports=("sklearn", "pandas"))


def _keras_model(module: str, defaults: Mapping[str, object]) -> ModelType:
    return ModelType(module, "tensorflow", {**defaults, **_KERAS}, hidden_imports=("sklearn",))


# With no --model-type, the first model that reads every given flag is chosen.
MODELS = {
    "RandomForest": _tree_model(_FOREST),
    "XGBoost": _tree_model(_BOOSTING),
    "Dense": _keras_model("submit_trainer.neural.dense", _DENSE),
    "Bert": _keras_model("submit_trainer.neural.bert", _BERT | _BERT_INPUT),
}


class Options(argparse.Namespace):
    model_type: str
    compute_type: str
    data_input_path: str | None
    data_name: str | None
    data_output_path: str | None
    job_dir: str | None
    metric: str | None
    metric_tag: str | None
    seed: int
    sample: float
    max_steps: int | None
    worker_timeout: int


def _number(low: float, high: float = math.inf, *, above: bool = False) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or not low <= value <= high or (above and value == low):
            bound = f"above {low:g}" if above else f"at least {low:g}"
            ceiling = f" and at most {high:g}" if high < math.inf else ""
            raise argparse.ArgumentTypeError(f"needs a number {bound}{ceiling}, not {text!r}")
        return value

    return convert


def _whole(low: int, high: float = 2**31 - 1) -> Callable[[str], int]:
    def convert(text: str) -> int:
        # Vertex sends discrete values as floats, so 100.0 has to mean 100.
        value = _number(low, high)(text)
        if not value.is_integer():
            raise argparse.ArgumentTypeError(f"needs a whole number, not {text!r}")
        return int(value)

    return convert


def _choice(*names: str) -> Callable[[str], str]:
    def convert(text: str) -> str:
        for name in names:
            if name.lower() == text.lower():
                return name
        raise argparse.ArgumentTypeError(f"is one of {', '.join(names)}, not {text!r}")

    return convert


def _split(text: str) -> str:
    kind, _, column = text.partition(":")
    if (kind.lower(), bool(column.strip())) not in (("random", False), ("time", True), ("group", True)):
        raise argparse.ArgumentTypeError(f"is random, time:COLUMN or group:COLUMN, not {text!r}")
    return f"{kind.lower()}:{column.strip()}".removesuffix(":")


def _metric(text: str) -> str:
    if name := metrics.measured_by(text):
        return name
    raise argparse.ArgumentTypeError(f"is one of {', '.join(metrics.NAMES)}, not {text!r}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message.removeprefix("argument "))


def _parser() -> _Parser:
    parser = _Parser(
        prog="submit-trainer",
        description="Train one model, and report its held-out score through hypertune.",
        allow_abbrev=False,
    )
    share, positive = _number(0, 1, above=True), _number(0, above=True)
    add = parser.add_argument
    add("--train", action="store_true", help="accepted; the trainer always trains")
    add("--do-hpo", action="store_true", help="accepted; the metric is always reported")
    add("--cloud-type", type=_choice("GCP"), help="accepted")
    add("--model-type", type=_choice(*MODELS), help=f"{', '.join(MODELS)}; left out, the other flags decide")
    add("--compute-type", type=_choice("auto", "GPU", "CPU"), default="auto", help="auto, GPU or CPU")
    add("--data-input-path", help="a file, a folder or a gs:// prefix")
    add("--data-name", help="a file or pattern there; or airline-sample, mnist, fashion-mnist")
    add("--data-output-path", help="the model is also copied under this path, in JOB/TRIAL")
    add("--job-dir", help="where the model goes when AIP_MODEL_DIR is not set")
    add("--metric", type=_metric, help=f"{', '.join(metrics.NAMES)}; the Keras models have accuracy alone")
    add("--metric-tag", help=f"its name in reports; default: --metric, or else {ACCURACY_TAG} or {RMSE_TAG}")
    add("--label", help="the column to predict (tables: ArrDelayBinary)")
    add("--seed", type=_whole(0), default=0, help="seeds the split and the model (0)")
    add("--sample", type=share, default=1.0, help="use this fraction of the rows (1)")
    add("--max-steps", type=_whole(1), help="stop after this many trees, rounds or batches")
    add("--worker-timeout", type=_whole(1), default=900, help="seconds to wait for another machine (900)")
    add = parser.add_argument_group("RandomForest and XGBoost").add_argument
    add("--task", type=_choice("auto", "classification", "regression"), help="default: the label decides")
    add("--ignore-columns", help="columns not to learn from, with commas between")
    add("--categorical-columns", help="columns whose values are codes with no order, with commas between")
    add("--split", type=_split, help="what is held out: random, time:COLUMN or group:COLUMN (random)")
    add("--validation-path", help="hold out this file, folder or gs:// prefix instead")
    add("--cv-folds", type=_whole(1, 100), help="1 is one 80/20 split; more is k-fold (1)")
    add("--all-rows", action="store_true", default=None, help="once it is scored, train it again on every row")
    add("--class-weight", type=_choice("none", "balanced"), help="balanced makes each class count alike (none)")
    add("--weight-column", help="the column that says how much each row counts")
    add("--positive-class", help="of two classes, the one that is looked for (1, yes, or else the rarer)")
    add("--threshold", type=share, help="the probability from which that is the answer (chosen on held-out rows)")
    add("--hpo-trend", type=_choice("learn", "ignore"), help="time splits: features that follow the time (learn)")
    add("--hpo-max-depth", type=_whole(1), help="tree depth (16)")
    add("--hpo-num-bins", type=_whole(2, 65536), help="histogram bins (64)")
    add("--hpo-num-est", type=_whole(1), help="forest: trees (100)")
    add("--hpo-max-features", type=share, help="forest: share of features for each split (1.0)")
    add("--hpo-num-boost-round", type=_whole(1), help="boosting: rounds (100)")
    add("--hpo-lr", type=positive, help="learning rate (boosting 0.3, Dense 0.001, Bert 2e-5)")
    add("--hpo-alpha", type=_number(0), help="boosting: L1 penalty (0)")
    add("--hpo-lambda", type=_number(0), help="boosting: L2 penalty (1)")
    add("--hpo-gamma", type=_number(0), help="boosting: least gain for a split (0)")
    add("--hpo-subsample", type=share, help="boosting: share of rows for each tree (1.0)")
    add("--hpo-colsample", type=share, help="boosting: share of features for each level of a tree (1.0)")
    add("--hpo-min-child-weight", type=_number(0), help="boosting: least weight in a leaf (1)")
    add("--hpo-category-splits", type=_choice("ordered", "sets"), help="boosting: how texts are split (ordered)")
    add("--patience", type=_whole(1), help="boosting: stop after this many rounds with no gain, and keep the best")
    add("--bag-folds", type=_whole(1, 100), help="boosting: train a model for each fold, and average them (1)")
    add = parser.add_argument_group("Dense and Bert").add_argument
    add("--hpo-batch-size", type=_whole(1), help="examples in a step (Dense 128, Bert 32)")
    add("--epochs", type=_whole(1), help="passes over the data (Dense 10, Bert 3)")
    add("--checkpoint-seconds", type=positive, help="time between checkpoints (600)")
    add("--precision", type=_choice("auto", "float32", "mixed"), help="auto mixes where it is faster")
    add("--hpo-layers", type=_whole(1), help="Dense: hidden layers (1)")
    add("--hpo-units", type=_whole(1), help="Dense: units in each (128)")
    add("--bert-model", help="Bert: a KerasHub preset, hf://NAME, a folder or a gs:// prefix")
    add("--text-columns", help="Bert: one column name, or two with a comma between")
    add("--max-length", type=_whole(8, 512), help="Bert: tokens kept of each example (128)")
    add("--padding", type=_choice("batch", "max"), help="Bert: pad to the batch's longest, or to the data's")
    return parser


def suits_cuml(options: Options) -> bool:
    """cuML takes no weights or categories. XGBoost then grows the forest, on the GPU too."""
    needs_more = options.class_weight == "balanced" or options.weight_column or options.categorical_columns
    return options.model_type == "RandomForest" and not needs_more


def beyond_cuml(options: Options) -> str | None:
    """What cuML, which grows the forest on a lone GPU machine, would refuse."""
    if suits_cuml(options) and options.hpo_num_bins > _MOST_CUML_BINS:
        return (
            f"--hpo-num-bins: a forest on a GPU takes at most {_MOST_CUML_BINS} bins, not {options.hpo_num_bins}. "
            "Use fewer, or --model-type=XGBoost."
        )
    return None


def _flag(attribute: str) -> str:
    return "--" + attribute.replace("_", "-")


@functools.cache
def known_flags() -> set[str]:
    return set(map(_flag, vars(_parser().parse_args([]))))


def model_type_for(named: str | None, data_name: str | None, given_flags: Iterable[str]) -> str:
    """The model that is named, or else the first one that reads the most of the given flags."""
    for name in MODELS:
        if name.lower() == (named or "").lower():
            return name
    if (data_name or "").lower() in _BUILT_IN_PICTURES:
        return "Dense"
    given = set(given_flags)
    return max(MODELS, key=lambda name: len(given & set(map(_flag, MODELS[name].defaults))))


def grows_trees(options: Options) -> bool:
    return MODELS[options.model_type].module == _TREES_MODULE


def chosen_metric(options: Options, awaited_tag: str | None = None) -> str | None:
    """A tag such as auc chooses the metric too, since no other may be reported under it."""
    tag = options.metric_tag or awaited_tag
    return options.metric or (None if tag == ACCURACY_TAG else metrics.measured_by(tag))


def _check_together(options: Options) -> None:
    promised, metric = metrics.measured_by(options.metric_tag), chosen_metric(options)
    if promised and options.metric not in (None, promised):
        raise InputError(f"--metric-tag={options.metric_tag} would misname {options.metric}. Remove it.")
    flag = "--metric" if options.metric else "--metric-tag"
    if metric not in (None, "accuracy") and not grows_trees(options):
        raise InputError(f"{flag}: {options.model_type} measures accuracy, and not {metric}.")
    fitting = {"classification": metrics.FOR_CLASSES, "regression": metrics.FOR_REGRESSION}.get(options.task)
    if metric and fitting and metric not in fitting:
        raise InputError(f"{flag}: {metric} does not fit --task={options.task}. Use one of {', '.join(fitting)}.")
    if options.hpo_trend == "ignore" and not (options.split or "").startswith("time:"):
        raise InputError("--hpo-trend=ignore needs --split=time:COLUMN, which says what the time is.")
    is_cross_validated = (options.cv_folds or 1) > 1
    if options.validation_path and (options.split or is_cross_validated):
        raise InputError("--validation-path says what is held out, so it takes no --split or --cv-folds.")
    if (options.bag_folds or 1) > 1 and is_cross_validated:
        raise InputError("--bag-folds cross-validates already, so it takes no --cv-folds.")


def parse(arguments: Sequence[str]) -> Options:
    parser = _parser()
    options, unknown = parser.parse_known_args(arguments, Options())
    if unknown:
        name = unknown[0].partition("=")[0]
        close = difflib.get_close_matches(name, [_flag(known) for known in vars(options)], 1)
        hint = f"Did you mean {close[0]}?" if close else "`submit-trainer --help` lists them."
        raise InputError(f"the trainer has no flag {name}. {hint}")
    specific = {name for model in MODELS.values() for name in model.defaults}
    given = {name for name in specific if getattr(options, name) is not None}
    options.model_type = model_type_for(options.model_type, options.data_name, map(_flag, given))
    defaults = MODELS[options.model_type].defaults
    if ignored := sorted(given - defaults.keys()):
        readers = " and ".join(name for name, model in MODELS.items() if ignored[0] in model.defaults)
        raise InputError(
            f"{options.model_type} ignores {_flag(ignored[0])}, which is for {readers}. "
            "Remove it or change --model-type."
        )
    for name in defaults.keys() - given:
        setattr(options, name, defaults[name])
    if not options.data_input_path and not options.data_name:
        raise InputError(
            "there is no data to train on. Give --data-input-path, "
            f"or --data-name={BUILT_IN_TABLE} for the built-in flights."
        )
    _check_together(options)
    return options
