"""`--set` and the flags like it: one dotted key, set in a native tree."""

from dataclasses import replace

from submitter.formats import shorthands, text
from submitter.formats.native import ENTRY_MODELS
from submitter.formats.nodes import Node
from submitter.job.fields import plain


def _name_length(holder: str, node: Node, steps: list[str]) -> int:
    """How many steps of a dotted key make the next name. A parameter's, a metric's or an input's may hold dots."""
    if holder in ("fixed", "inputs"):
        return len(steps)
    if holder not in ("parameters", "metrics"):
        return 1
    to_a_known_name = (count for count in range(len(steps), 0, -1) if ".".join(steps[:count]) in node.mapping)
    to_a_field = (count for count in range(1, len(steps)) if steps[count] in ENTRY_MODELS[holder].model_fields)
    return next(to_a_known_name, None) or next(to_a_field, len(steps))


def _leaf(key: str, value: str, flag: str) -> Node:
    leaf = Node(None if value in ("", "null") else value, flag, key=key)
    is_text = value.startswith("{{") or key.endswith(".pattern")
    if value.startswith(("[", "{")) and not is_text:
        return leaf.holding(text.parse(value, f"{flag} {key}").data())
    return leaf


def override(root: Node, key: str, value: str, flag: str) -> Node:
    """The tree with one dotted key set. A list or mapping may be given in YAML's flow style."""
    leaf = _leaf(key, value, flag)
    empty = replace(leaf, value=None)

    def put(node: Node, steps: list[str], holder: str = "") -> Node:
        """`holder` is the key that the node is the value of, or empty where that is an entry's name or number."""
        if not steps:
            return leaf
        if isinstance(node.value, list) and steps[0].isdecimal() and int(steps[0]) <= len(node.value):
            index, items = int(steps[0]), [*node.value, empty]  # the index after the last adds an item
            return replace(node, value=[*items[:index], put(items[index], steps[1:]), *node.value[index + 1 :]])
        is_googles_field = "vertex" in key.split(".")[: -len(steps)]
        length = 1 if is_googles_field else _name_length(holder, node, steps)
        typed, rest = ".".join(steps[:length]), steps[length:]
        name = node.spelling(typed) or typed
        child = node.mapping.get(name) or empty
        if rest:
            child = shorthands.as_mapping(name, child)
        changed = put(child, rest, "" if holder in ENTRY_MODELS else plain(name))
        return replace(node, value=node.mapping | {name: changed})

    return put(root, key.split(".")[: text.MAX_DEPTH])
