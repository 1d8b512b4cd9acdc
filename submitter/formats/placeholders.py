"""Fills [YOUR X], ${X}, <x>, {X} and bare words from --var, and finds those that are left."""

import re
from collections.abc import Mapping

from submitter.formats.nodes import Node, Report
from submitter.job.fields import plain

_NAME = r"[A-Za-z_][-\w ]{0,80}?"
_MARKED = rf"\$\{{{_NAME}\}}|\{{\{{ ?{_NAME} ?\}}\}}|\{{{_NAME}\}}|<{_NAME}>|\[{_NAME}\]|\$[A-Za-z_]\w*"
_URI = re.compile(r"(?:--[-\w.]+=)?(?:gs://|/gcs/)")
_FREE_TEXT = {"args", "command", "env", "parameters", "name", "flagstyle", "fixed", "metrics", "outputs"}


def _name(marked: str) -> str:
    return marked.strip("${}<>[] ")


def _key(name: str) -> str:
    return plain(_name(name)).removeprefix("your")


def fill(root: Node, variables: Mapping[str, str], report: Report) -> Node:
    """One pass, so that a value is never itself searched for placeholders."""
    if not variables:
        return root
    by_key = {_key(name): name for name in variables}
    used: set[str] = set()
    # Only a word in capitals is filled bare: `--var project=p` must not rewrite --project or projects/.
    bare = [re.escape(name) for name in sorted(variables, key=len, reverse=True) if name.isupper()]
    pattern = re.compile("|".join([_MARKED, *(rf"(?<![\w$]){word}(?!\w)" for word in bare)]))

    def value_of(match: re.Match[str]) -> str:
        text = match[0]
        # A shell tells $X from $x, so those must match to the letter.
        name = _name(text) if _name(text) in variables or text[0] == "$" else by_key.get(_key(text))
        if name is None or name not in variables:
            return text
        used.add(name)
        return variables[name]

    def quoted(node: Node) -> Node:
        """Unquoted, YAML reads [YOUR X] as a list and {X} as a mapping."""
        if isinstance(node.value, list):
            lone = node.value[0].text if len(node.value) == 1 else ""
            if lone.upper().startswith("YOUR") and _key(lone) in by_key:
                return node.holding(f"[{lone}]")
            return node.holding([quoted(item) for item in node.value])
        if len(node.mapping) == 1 and not node.data() and _key(name := next(iter(node.mapping))) in by_key:
            return node.holding(f"{{{name}}}")
        return node.holding({key: quoted(item) for key, item in node.mapping.items()}) if node.mapping else node

    filled = quoted(root).map_text(lambda node: node.holding(pattern.sub(value_of, node.text)))
    for name in variables.keys() - used:
        report.note(Node(None, "--var", key=name), "matches nothing in the config.")
    return filled


def _unfilled_in_free_text(text: str, found: list[str], *, is_command: bool) -> list[str]:
    """Of the marks in an argument or a variable, those that cannot be meant for the container's shell or program."""
    if is_command or not _URI.match(text):
        return [marked for marked in found if marked.upper().startswith(("[YOUR", "<YOUR"))]
    # {epoch} deep in a path is the program's own template; a bucket cannot be one.
    bucket = _URI.sub("", text, 1).partition("/")[0]
    return [
        marked for marked in found if marked in bucket or marked[0] == "<" or (marked.isupper() and len(marked) > 5)
    ]


def report_unfilled(native: Node, report: Report) -> None:
    for path, node in native.texts():
        found = re.findall(_MARKED, node.text)
        if found and _FREE_TEXT & {plain(str(step)) for step in path}:
            found = _unfilled_in_free_text(node.text, found, is_command="command" in path)
        for marked in dict.fromkeys(found):
            name = _name(marked)
            option = f"'{name}=VALUE'" if " " in name else f"{name}=VALUE"
            report.error(node, f"holds the placeholder {marked}. Fill it with --var {option}.")
