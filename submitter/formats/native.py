"""The native dialect, which every other one is translated into: a tree of nodes to a Job."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from submitter.errors import ConfigError, Problem
from submitter.formats import text, vertex_blocks
from submitter.formats.nodes import Node, Report, mapping_of, unknown_key
from submitter.job.fields import ConfigModel, plain
from submitter.job.findings import KeyPath
from submitter.job.metrics import Metric
from submitter.job.model import Accelerator, Disk, Fallback, Job, Package, Pool, Pools, Recurring
from submitter.job.space import Condition, Parameter, Search

_OTHER_TOOLS_WORDS = {
    "gpu": "accelerator", "gpus": "accelerator", "instancetype": "machine", "script": "command",
    "entrypoint": "command", "environment": "env", "preemptible": "spot", "direction": "goal", "mode": "goal",
    "ntrials": "max_trials", "trials": "max_trials",
}  # fmt: skip
_HOMES: dict[str, type[ConfigModel]] = {
    "at the top level": Job,
    "under search": Search,
    "under recurring": Recurring,
    "under pools": Pools,
    "under a parameter": Parameter,
    "under a metric": Metric,
}
_MODELS: dict[str, type[ConfigModel]] = {
    "search": Search,
    "recurring": Recurring,
    "pools": Pools,
    "accelerator": Accelerator,
    "disk": Disk,
    "package": Package,
}
# The keys that hold several entries, with the model of each.
ENTRY_MODELS: dict[str, type[ConfigModel]] = {
    "parameters": Parameter,
    "conditional": Condition,
    "pools": Pool,
    "metrics": Metric,
    "fallback": Fallback,
}


def recognises(root: Node) -> bool:
    return True


def translate(root: Node, report: Report) -> Node:
    return replace(root, value={key: node for key, node in root.mapping.items() if key != "$schema"})


def _model_at(path: KeyPath) -> type[ConfigModel]:
    if len(path) >= 2 and path[-2] in ENTRY_MODELS:
        return ENTRY_MODELS[str(path[-2])]
    return _MODELS.get(str(path[-1]), Job) if path else Job


def _explain(root: Node, error: ErrorDetails) -> Problem:
    path, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        homes = [(home, model.model_fields) for home, model in _HOMES.items()]
        if _model_at(path[:-1]) is Fallback and plain(str(path[-1])) in map(plain, Job.model_fields):
            return root.problem(f"a placement can change only {', '.join(Fallback.model_fields)}.", path)
        known = [*_model_at(path[:-1]).model_fields, *([] if path[:-1] else ["extends"])]
        if (ours := _OTHER_TOOLS_WORDS.get(plain(str(path[-1])))) in known:
            return root.problem(f"is not a key here. Did you mean {ours}?", path)
        return root.problem(unknown_key(str(path[-1]), known, homes), path)
    if kind == "missing":
        return root.problem(f"needs {path[-1]}. Add it, or pass --set {'.'.join(map(str, path))}=VALUE.", path)
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ").partition(", unable to parse")[0]
    if kind == "model_type":
        message = mapping_of(_model_at(path).model_fields)
    elif kind == "dict_type":
        message = mapping_of(())
        message = message.replace("VALUE", "{type: double, min: 0, max: 1}") if path[-1] == "parameters" else message
        message = message.replace("VALUE", r"{pattern: 'loss: (\S+)'}") if path[-1] == "metrics" else message
    elif kind == "too_short":
        message = f"needs at least {error['ctx']['min_length']} item(s)"
    elif kind == "string_type" and isinstance(error["input"], dict | list):
        message = "should be text. Quote it if it holds ': ' or starts with a bracket"
    elif kind != "value_error" and isinstance(error["input"], str):
        message += f", not {error['input'][:60]!r}"
    return root.problem(message + ".", path)


def build(root: Node, report: Report) -> tuple[Job | None, set[str]]:
    """The job, without any top-level key that is invalid, so that the rest can be checked too; and those keys."""
    data, broken = vertex_blocks.checked_data(root, report), set()
    try:
        return Job.model_validate(data), set()
    except ValidationError as failure:
        for error in failure.errors(include_url=False):
            report.errors.append(_explain(root, error))
            broken.add(plain(str(error["loc"][0])) if error["loc"] else "")
    if "" in broken:
        return None, broken
    return Job.model_validate({key: value for key, value in data.items() if plain(key) not in broken}), broken


def from_mapping(data: Mapping[str, Any], source: str) -> Node:
    try:
        return text.parse(json.dumps(data), source)
    except TypeError as error:
        raise ConfigError([Problem(str(error), source=source)]) from error


def dump(job: Job, *, only_ascii: bool = False) -> str:
    return json.dumps(job.to_native(), indent=2, ensure_ascii=only_ascii)


def schema() -> dict[str, Any]:
    described = Job.model_json_schema()
    described["properties"]["$schema"] = {"type": "string"}
    described["properties"]["extends"] = {
        "description": "Other configs, merged under this one. Their paths are relative to themselves.",
        "type": ["string", "array"],
        "items": {"type": "string"},
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **described}
