"""Commands of the form `bash -c SCRIPT`, in which a value must stay one word and never become code."""

import os
import re
import shlex
from collections.abc import Sequence

from submit_trainer.runtime.adapter.templates import TEMPLATE, Values
from submit_trainer.runtime.errors import InputError

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh")
_VARIABLE = "SUBMIT_VALUE_"
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? *(?P<quote>['"\\]?)(?P<end>[A-Za-z_]\w*)['"]?""")
_PLAIN, _DOUBLE, _SINGLE, _EXPANDING_TEXT, _LITERAL_TEXT = "plain", '"', "'", "<<END", "<<'END'"
_REFERENCES = {_PLAIN: '"${%s}"', _DOUBLE: "${%s}", _SINGLE: """'"${%s}"'""", _EXPANDING_TEXT: "${%s}"}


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


def _context(script: str) -> str:
    """How the shell will read what follows this start of a script."""
    opened, place = [_PLAIN], 0
    here_document = None  # one that begins on the next line
    while place < len(script):
        character, step = script[place], 1
        if opened[-1] == _SINGLE:
            opened = opened[:-1] if character == "'" else opened
        elif character == "\\":
            step = 2
        elif script.startswith("$(", place):
            opened, step = [*opened, _PLAIN], 2
        elif opened[-1] == _DOUBLE:
            opened = opened[:-1] if character == '"' else opened
        elif character in "'\"(":
            opened.append(_PLAIN if character == "(" else character)
        elif character == ")" and opened[1:]:
            opened.pop()
        elif character == "#" and not script[place - 1 : place].strip():
            step = len(script[place:].partition("\n")[0])
        elif found := _HERE_DOCUMENT.match(script, place):
            here_document, step = found, len(found[0])
        elif character == "\n" and here_document:
            end = re.compile(rf"^\t*{here_document['end']}$", re.MULTILINE).search(script, place + 1)
            if end is None:
                return _LITERAL_TEXT if here_document["quote"] else _EXPANDING_TEXT
            here_document, step = None, end.end() - place
        place += step
    return opened[-1]


def _without_absent(script: str, values: Values) -> str:
    """Leaves out each flag whose value is a parameter that this trial does not have."""
    flag_and_value = rf"""[ \t]+(?:--?\w[-\w.]*[ =]|[+\w][\w.]*=)(["']?){TEMPLATE.pattern}\1(?![^\s;&|)])"""
    return re.sub(flag_and_value, lambda found: "" if values.get(found[2], "") is None else found[0], script)


def fill_script(script: str, values: Values) -> tuple[str, dict[str, str]]:
    """The script, and the variables that it needs. A value that a shell could misread is passed in a variable."""
    variables: dict[str, str] = {}
    script = _without_absent(script, values)

    def reference(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        value = values[found[1]]
        if value is None or shlex.quote(value) == value:
            return value or ""
        context = _context(script[: found.start()])
        if context == _LITERAL_TEXT and "\n" in value:  # one of its lines could end the text
            raise InputError(f"{found[0]} holds a line break, so it cannot go into a quoted here-document.")
        if context == _LITERAL_TEXT:
            return value
        name = f"{_VARIABLE}{len(variables) + 1}"
        variables[name] = value
        return _REFERENCES[context] % name

    return TEMPLATE.sub(reference, script), variables
