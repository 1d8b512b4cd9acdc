"""Keys that take one word in place of a mapping, as `accelerator: T4` does."""

from submitter.formats.nodes import Node
from submitter.job.fields import plain
from submitter.job.model import disk_of_size


def as_mapping(key: str, node: Node) -> Node:
    """The mapping that the word stands for, so that another field can join it. Any other value stays as it is."""
    if plain(key) == "accelerator" and plain(node.text) not in ("", "none"):
        return node.holding({"type": node})
    if plain(key) == "disk" and node.text:
        return node.holding(disk_of_size(node.text))
    return node
