"""From what a program printed and wrote, the `metrics` and `outputs` that would tune it as it is."""

import difflib
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from submit_trainer.runtime.metrics.lines import Batch
from submit_trainer.runtime.metrics.printed import Printed
from submit_trainer.runtime.metrics.source import Places

WrittenFile = dict[str, Any]  # as the wrapper's survey gives it
_NUMBER = r"[-+]?(?:\d+(?:,\d{3})*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER_GROUP = r"([-+.\deE]+)"
_WORD = r"[A-Za-z][-\w/@.]*"
# Up to three words, what stands between them and the number, and the number.
_LABELLED = re.compile(
    rf"(?<![-\w/@.])(?P<label>{_WORD}(?: {_WORD}){{0,2}})"
    rf"(?P<gap>['\"]?\s*(?:[:=|│]\s*['\"]?(?:tensor\(|np\.float\d+\()?|\s))(?P<number>{_NUMBER})(?![\w:]|\.\d)"
)
_NAMED_AFTER = re.compile(rf"(?<![\w.])(?P<number>{_NUMBER})(?P<gap>%? )(?P<label>{_WORD})")
_MEASURES = re.compile("acc|loss|auc|f1|mse|mae|r2|score|err|precision|recall|reward|perplexity|ppl|bleu|iou|dice|map")
_HELD_OUT = re.compile(r"val|test|dev\b")
_SPLIT = re.compile(r"\b(train|val|eval|test|dev)[a-z]*\b", re.IGNORECASE)
_WHOLE_LABEL = r"(?<![\w/])"  # so that loss is not found in val_loss
_FILLERS = ("is", "of", "was")
_MODEL_SUFFIXES = (
    ".pt .pth .ckpt .safetensors .bin .h5 .hdf5 .keras .pb .onnx .tflite .pkl .pickle .joblib .sav .model .ubj .lgb "
    ".xgb .cbm .npz .npy .msgpack .rds .zip .gguf"
)
_LOG_SUFFIXES = (".log", ".db", ".lock", ".pyc", ".meta")
_CHANGING = re.compile(r"[0-9a-f]{16,}|(?<![A-Za-z\d])\d+(?:[-_.:T]\d+)*(?![A-Za-z\d])")  # ids, times and counts
_MLFLOW_FOLDER = "mlflow-files"  # not mlruns, where a run with the database leaves what the file store cannot read
_MLFLOW_TO_FILES = f'env: {{MLFLOW_TRACKING_URI: {_MLFLOW_FOLDER}, MLFLOW_ALLOW_FILE_STORE: "true"}}'
_MOST_SHOWN = 4


@dataclass(frozen=True)
class _Candidate:
    label: str
    settings: dict[str, str]
    value: float


def _quoted(text: str) -> str:
    """For YAML, in which single quotes keep a backslash."""
    return text if re.fullmatch(r"[A-Za-z][-\w/.]*", text) else "'" + text.replace("'", "''") + "'"


def _literal(text: str) -> str:
    escaped = re.sub(r"([.^$*+?()\[\]{}|\\])", r"\\\1", text)
    return re.sub(r"\s{2,}|\t", r"\\s+", escaped)


def _general(name: str) -> str:
    """A file's path, with a wildcard for what differs from one run to the next."""
    return _CHANGING.sub("*", name.replace("[", "[[]"))


def _printed(lines: Sequence[str]) -> Iterator[_Candidate]:
    latest: dict[str, _Candidate] = {}
    for line in (line[:1000] for line in lines):
        for found in _LABELLED.finditer(line):
            label = found["label"]
            if found["gap"] == " " and not _MEASURES.search(" ".join(label.lower().split()[-2:])):
                continue
            pattern = _WHOLE_LABEL + _literal(label + found["gap"]) + _NUMBER_GROUP
            splits = [split[0] for split in _SPLIT.finditer(line, 0, found.start())]
            if splits and not re.search("train|val|test", label.lower()):  # as in "val Loss: 0.2 Acc: 0.8"
                label, pattern = f"{splits[-1]} {label}", f"{splits[-1]}.*?{pattern}"
            latest[pattern] = _Candidate(label, {"pattern": pattern}, float(found["number"].replace(",", "")))
        for found in _NAMED_AFTER.finditer(line) if not _LABELLED.search(line) else ():
            pattern = _NUMBER_GROUP + _literal(found["gap"] + found["label"])
            latest[pattern] = _Candidate(found["label"], {"pattern": pattern}, float(found["number"].replace(",", "")))
    yield from latest.values()


def _values(pattern: str, lines: Sequence[str]) -> list[float]:
    """As a trial would read them."""
    source = Printed("", {"pattern": pattern}, Places(Path(), None))
    source.hear(Batch("\n".join(lines), list(lines), set()))
    return [value for _, value in source.take()]


def _simplest(candidate: _Candidate, lines: Sequence[str]) -> _Candidate:
    """Without the parts of its pattern that tell it from lines which the program does not print."""
    if "pattern" not in candidate.settings:
        return candidate
    whole = candidate.settings["pattern"]
    split, _, rest = whole.partition(_WHOLE_LABEL)
    read, forms = _values(whole, lines), [rest, _WHOLE_LABEL + rest, split + rest] if rest else []
    pattern = next((form for form in forms if _values(form, lines) == read), whole)
    return _Candidate(candidate.label, {"pattern": pattern}, read[-1] if read else candidate.value)


def _written(files: Sequence[WrittenFile]) -> Iterator[_Candidate]:
    for file in files:
        for key, value in file["numbers"].items():
            if "tfevents" in file["file"]:
                others = [each for each in files if "tfevents" in each["file"] and key in each["numbers"]]
                run = os.path.basename(os.path.dirname(file["file"]))
                is_ambiguous = len({os.path.dirname(each["file"]) for each in others}) > 1
                tag = f"{run}/{key}" if is_ambiguous else key
                yield _Candidate(tag, {"tensorboard": tag}, value)
            else:
                yield _Candidate(key, {"file": _general(file["file"]), "key": key}, value)


def _name_for(label: str) -> str:
    return "_".join(word for word in re.findall(r"[a-z\d]+", label.lower()) if word not in _FILLERS) or "value"


def _fit(candidate: _Candidate, wanted: str) -> float:
    """Higher for a label that is like the wanted name, that names a measure, and that is on held-out data."""
    name, wanted = _name_for(candidate.label), _name_for(wanted)
    shared = set(_MEASURES.findall(name)) & set(_MEASURES.findall(wanted))
    split = 0.7 * bool(_HELD_OUT.search(name)) - 2 * ("train" in name and "train" not in wanted)
    likeness = difflib.SequenceMatcher(None, name, wanted).ratio()
    return 2 * bool(shared) + bool(_MEASURES.search(name)) + split + likeness + (wanted in name)


def metrics_block(wanted: str | None, lines: Sequence[str], files: Sequence[WrittenFile]) -> str | None:
    """The likeliest source goes under the wanted name, and a few others follow it."""
    found = [each for each in (*_written(files), *_printed(lines)) if math.isfinite(each.value)]
    ranked = sorted(found, key=lambda each: -_fit(each, wanted or ""))
    entries: dict[str, _Candidate] = {}
    for candidate in ranked:
        name = _name_for(candidate.label)
        is_new = name not in {*entries, *(_name_for(each.label) for each in entries.values())}
        if len(entries) < _MOST_SHOWN and is_new and (not entries or _MEASURES.search(name)):
            entries[wanted if wanted and not entries else name] = _simplest(candidate, lines)
    rows = []
    for name, candidate in entries.items():
        settings = ", ".join(f"{key}: {_quoted(text)}" for key, text in candidate.settings.items())
        rows.append(f"  {_quoted(name)}: {{{settings}}}  # {candidate.value:.6g}")
    return "\n".join(["metrics:", *rows]) if rows else None


def mlflow_advice(files: Sequence[WrittenFile], wanted: str) -> str | None:
    if not any(os.path.basename(file["file"]) == "mlflow.db" for file in files):
        return None
    source = _quoted(f"{_MLFLOW_FOLDER}/*/*/metrics/{wanted}")
    return f"{_MLFLOW_TO_FILES}\nmetrics:\n  {_quoted(wanted)}: {{file: {source}}}"


def outputs_block(files: Sequence[WrittenFile]) -> str | None:
    """The files that look like a model, or failing that the largest."""
    own = [file for file in files if not file["file"].startswith(("{{", "gs:", "."))]
    own = [file for file in own if not file["file"].endswith(_LOG_SUFFIXES) and "tfevents" not in file["file"]]
    models = [file for file in own if os.path.splitext(file["file"])[1].lower() in _MODEL_SUFFIXES.split()]
    others = [file for file in own if "model" in file["file"].lower()] or [each for each in own if not each["numbers"]]
    chosen = sorted(models or others, key=lambda file: (file["file"].count("/"), -file["bytes"]))
    # MLflow's folder is another once it has been told to log to files.
    patterns = list(dict.fromkeys(re.sub("^mlruns/", "ml*/", _general(file["file"])) for file in chosen))[:_MOST_SHOWN]
    return f"outputs: {json.dumps(patterns, ensure_ascii=False)}" if patterns else None
