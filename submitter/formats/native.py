"""The native dialect, which every other one is translated into: a tree of nodes to a Job."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from submitter.errors import ConfigError, Problem
from submitter.formats import passthrough, shorthands, text
from submitter.formats.nodes import Fields, Node, Report, mapping_of, unknown_key
from submitter.job.fields import ConfigModel, plain
from submitter.job.findings import KeyPath
from submitter.job.metrics import Metric
from submitter.job.model import Accelerator, Disk, Fallback, Job, Package, Pool, Pools, Recurring
from submitter.job.space import Condition, Parameter, Search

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
_ENTRIES: dict[str, type[ConfigModel]] = {
    "parameters": Parameter,
    "conditional": Condition,
    "pools": Pool,
    "metrics": Metric,
    "fallback": Fallback,
}
# What each `vertex` block may not hold, with the key that sets it instead.
_MODELLED = {
    "CustomJobSpec": {
        "workerPoolSpecs": "pools",
        "serviceAccount": "service_account",
        "scheduling.timeout": "timeout",
    },
    "WorkerPoolSpec": {
        "replicaCount": "replicas",
        "machineSpec.machineType": "machine",
        "machineSpec.acceleratorType": "accelerator",
        "machineSpec.acceleratorCount": "accelerator",
        "diskSpec": "disk",
        "containerSpec": "image, command, args or env",
        "pythonPackageSpec": "package",
    },
    "StudySpec": {
        "parameters": "parameters",
        "algorithm": "algorithm",
        "measurementSelectionType": "measurement",
        "metrics.0.metricId": "metric",
        "metrics.0.goal": "goal",
    },
}


def recognises(root: Node) -> bool:
    return True


def translate(root: Node, report: Report) -> Node:
    return replace(root, value={key: node for key, node in root.mapping.items() if key != "$schema"})


def _name_length(holder: str, node: Node, steps: list[str]) -> int:
    """How many steps of a dotted key make the next name. A parameter's, a metric's or an input's may hold dots."""
    if holder in ("fixed", "inputs"):
        return len(steps)
    if holder not in ("parameters", "metrics"):
        return 1
    known = (count for count in range(len(steps), 0, -1) if ".".join(steps[:count]) in node.mapping)
    fields = (count for count in range(1, len(steps)) if steps[count] in _ENTRIES[holder].model_fields)
    return next(known, None) or next(fields, len(steps))


def override(root: Node, key: str, value: str, flag: str) -> Node:
    """The tree with one dotted key set. A list or mapping may be given in YAML's flow style."""
    leaf = Node(None if value in ("", "null") else value, flag, key=key)
    is_text = value.startswith("{{") or key.endswith(".pattern")
    if value.startswith(("[", "{")) and not is_text:
        leaf = leaf.holding(text.parse(value, f"{flag} {key}").data())

    def put(node: Node, steps: list[str], holder: str = "") -> Node:
        if not steps:
            return leaf
        if isinstance(node.value, list) and steps[0].isdecimal() and int(steps[0]) <= len(node.value):
            index, items = int(steps[0]), [*node.value, replace(leaf, value=None)]
            return replace(node, value=[*items[:index], put(items[index], steps[1:]), *node.value[index + 1 :]])
        if "vertex" not in key.split(".")[: -len(steps)]:  # whose fields are Google's
            length = _name_length(holder, node, steps)
            steps = [".".join(steps[:length]), *steps[length:]]
        name = node.spelling(steps[0]) or steps[0]
        child = node.mapping.get(name) or replace(leaf, value=None)
        if steps[1:]:
            child = shorthands.as_mapping(name, child)
        return replace(
            node, value=node.mapping | {name: put(child, steps[1:], "" if holder in _ENTRIES else plain(name))}
        )

    return put(root, key.split(".")[: text.MAX_DEPTH])


def _model_at(path: KeyPath) -> type[ConfigModel]:
    if len(path) >= 2 and path[-2] in _ENTRIES:
        return _ENTRIES[str(path[-2])]
    return _MODELS.get(str(path[-1]), Job) if path else Job


def _explain(root: Node, error: ErrorDetails) -> Problem:
    path, kind = error["loc"], error["type"]
    if kind == "extra_forbidden":
        homes = [(home, model.model_fields) for home, model in _HOMES.items()]
        if _model_at(path[:-1]) is Fallback and plain(str(path[-1])) in map(plain, Job.model_fields):
            return root.problem(f"a placement can change only {', '.join(Fallback.model_fields)}.", path)
        known = [*_model_at(path[:-1]).model_fields, *([] if path[:-1] else ["extends"])]
        return root.problem(unknown_key(str(path[-1]), known, homes), path)
    if kind == "missing":
        return root.problem(f"needs {path[-1]}. Add it, or pass --set {'.'.join(map(str, path))}=VALUE.", path)
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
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


def _blocks(node: Node, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Node, str]]:
    """Each `vertex` block, with the API type whose fields it holds."""
    inside_parameters = bool(path) and plain(str(path[-1])) == "parameters"
    for step, child in node.mapping.items() or enumerate(node.value if isinstance(node.value, list) else ()):
        if plain(str(step)) == "vertex" and not inside_parameters:
            top = plain(str(path[0])) if path else ""
            search = "StudySpec" if len(path) == 1 else "StudySpec.ParameterSpec"
            yield (*path, step), child, {"": "CustomJobSpec", "pools": "WorkerPoolSpec"}.get(top, search)
        elif path or plain(str(step)) in ("pools", "search"):
            yield from _blocks(child, (*path, step))


def _job_block(block: Node, report: Report) -> tuple[Node, dict[str, Any]]:
    """The fields of the job's spec, and the one field that sits above it. Nesting as the API does is fine."""
    fields = Fields(block, report)
    encryption = fields.take("encryptionSpec")
    spec = fields.inside("jobSpec").rest() | fields.inside("trialJobSpec").rest()
    for modelled, key in (("displayName", "name"), ("labels", "labels")):
        if clash := fields.take(modelled):
            report.error(clash, f"clashes with a key of our own. Set {key} instead.")
    above = {"encryptionSpec": passthrough.checked(encryption, "EncryptionSpec", report)} if encryption else {}
    return block.holding(spec | fields.rest()), above


def _checked_block(block: Node, message: str, report: Report) -> dict[str, Any]:
    block, above = _job_block(block, report) if message == "CustomJobSpec" else (block, {})
    modelled = _MODELLED.get(message) or dict.fromkeys(
        ("parameterId", "scaleType", "conditionalParameterSpecs"), "it on the parameter"
    )
    for dotted, key in modelled.items():
        found: Node | None = block
        for step in dotted.split("."):
            found = found and found.child(int(step) if step.isdecimal() else step)
        if found and found.value is not None:
            report.error(found, f"clashes with a key of our own. Set {key} instead.")
    return passthrough.checked(block, message, report) | above


def _typed_data(root: Node, report: Report) -> dict[str, Any]:
    data: dict[str, Any] = root.data()
    for path, block, message in _blocks(root):
        if block.value:
            holder: Any = data
            for step in path[:-1]:
                holder = holder[step]
            holder[path[-1]] = _checked_block(block, message, report)
    return data


def build(root: Node, report: Report) -> tuple[Job | None, set[str]]:
    """The job, without any top-level key that is invalid, so that the rest can be checked too; and those keys."""
    data, broken = _typed_data(root, report), set()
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
