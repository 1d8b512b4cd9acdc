"""Tells the file of another tool from a config with mistakes in it."""

from submitter.formats.nodes import Node
from submitter.job.fields import plain
from submitter.job.model import Job, Recurring
from submitter.job.space import Search

# Each tool, with keys that together mark its files.
_TOOLS = (
    ("a Weights & Biases sweep", ("method", "parameters")),
    ("a Weights & Biases sweep", ("program", "parameters")),
    ("a Kubernetes or Katib resource", ("apiVersion", "kind")),
    ("an NNI experiment", ("trialCommand",)),
    ("an Azure ML sweep", ("search_space", "objective")),
    ("a Determined experiment", ("searcher",)),
    ("a SkyPilot task", ("resources", "run")),
    ("an MLflow project", ("entry_points",)),
    ("a DVC pipeline", ("stages",)),
    ("a Hydra config", ("hydra",)),
    ("a Hydra config", ("defaults",)),
)
_OUR_KEYS = {plain(key) for model in (Job, Search, Recurring) for key in model.model_fields}


def refusal(root: Node, *, is_native: bool) -> str | None:
    """`is_native` says that no other dialect has claimed it. A file with a `search` is ours, whatever else it has."""
    if root.child("search") or root.child("recurring"):
        return None
    tool = next((name for name, keys in _TOOLS if all(map(root.child, keys))), None)
    unknown = [key for key in root.mapping if plain(key) not in _OUR_KEYS and key != "$schema"]
    known_count = len(root.mapping) - len(unknown)
    is_mostly_unknown = is_native and len(unknown) > max(2, 2 * known_count)
    if not tool and not is_mostly_unknown:
        return None
    return (
        f"is not a config that we know{f': it looks like {tool}' if tool else ''}. We read our own format, Vertex AI's "
        "CustomJob and HyperparameterTuningJob, and AI Platform's trainingInput. `submit init` writes an example."
    )
