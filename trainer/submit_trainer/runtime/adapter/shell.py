"""Commands of the form `bash -c SCRIPT`, in which a value must stay one word and never become code."""

import os
import re
import shlex
from collections.abc import Sequence

from submit_trainer.runtime.adapter.templates import TEMPLATE, Values

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh")
_VARIABLE = "SUBMIT_VALUE_"
_QUOTING_MARK = re.compile(r"""\\.|\$\(|(?<!\S)#[^\n'"]*|['"()]""", re.DOTALL)


def script_position(words: Sequence[str]) -> int | None:
    """Which word a shell will run as its script. The shell may itself be an argument, as after `env`."""
    in_options = has_c = False
    for position, word in enumerate(words):
        if os.path.basename(word) in _SHELLS and not has_c:
            in_options = True
        elif in_options and re.fullmatch(r"[-+][-\w]*", word):
            has_c |= bool(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word))
        elif in_options and re.fullmatch(r"[-+][a-zA-Z]*[oO]", words[position - 1]):
            continue  # an option's name, as in -o pipefail
        elif has_c:
            return position
        else:
            in_options = False
    return None


def _open_quote(script: str) -> str:
    """The quotation mark that is open at the end of this text, if any."""
    opened = [""]
    for mark in _QUOTING_MARK.findall(script):
        if opened[-1] == "'":
            if mark.endswith("'"):  # a backslash escapes nothing here
                opened.pop()
        elif (opened[-1], mark) in (('"', '"'), ("(", ")")):
            opened.pop()
        elif mark == "$(" or (opened[-1] != '"' and mark in ("'", '"', "(")):
            opened.append(mark[-1])
    return opened[-1].strip("(")


def fill_script(script: str, values: Values) -> tuple[str, dict[str, str]]:
    """The script, and the variables that it needs. A value that a shell could misread is passed in a variable."""
    variables: dict[str, str] = {}

    def reference(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        value = values[found[1]]
        if value is None or shlex.quote(value) == value:
            return value or ""
        name = f"{_VARIABLE}{len(variables) + 1}"
        variables[name] = value
        forms = {"": f'"${{{name}}}"', '"': f"${{{name}}}", "'": f"""'"${{{name}}}"'"""}
        return forms[_open_quote(script[: found.start()])]

    return TEMPLATE.sub(reference, script), variables
