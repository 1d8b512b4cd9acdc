"""From the command line as Vertex writes it, with --NAME=VALUE for each parameter, to the one that a program takes."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from submit_trainer.runtime.adapter import shell, templates
from submit_trainer.runtime.adapter.instructions import Instructions
from submit_trainer.runtime.adapter.templates import Values


class Given(NamedTuple):
    """A value as a word, and as JSON has it."""

    text: str
    typed: bool | int | float | str


def _given(text: str, types: Sequence[str]) -> Given:
    if "switch" in types and text in ("true", "false"):
        return Given(text, text == "true")
    with contextlib.suppress(ValueError):
        if "integer" in types and float(text).is_integer():  # Vertex sends one from a list as 64.0
            whole = int(text) if text.lstrip("-").isdecimal() else int(float(text))
            return Given(str(whole), whole)
        if "double" in types or "discrete" in types:
            number = float(text)
            return Given(text, int(number) if "discrete" in types and number.is_integer() else number)
    return Given(text, text)


def take_apart(words: Sequence[str], instructions: Instructions) -> tuple[list[str], dict[str, Given]]:
    """The fixed words, and the values that were added to them, in the config's order."""
    fixed, found, own = [], {}, list(instructions.own_words)
    for word in words:
        flag, equals, text = word.partition("=")
        if word in own:
            own.remove(word)
            fixed.append(word)
        elif equals and flag.startswith("--") and flag[2:] in instructions.types:
            found[flag[2:]] = _given(text, instructions.types[flag[2:]])
        else:
            fixed.append(word)
    return fixed, {name: found[name] for name in instructions.types if name in found}


def template_values(given: Mapping[str, Given], instructions: Instructions, words: Sequence[str]) -> Values:
    is_papermill = "papermill" in map(os.path.basename, words)  # it needs False: "false" would be a text, and true

    def spelling(value: Given) -> str:
        return str(value.typed) if is_papermill and isinstance(value.typed, bool) else value.text

    return {name: spelling(given[name]) if name in given else None for name in instructions.types}


def _styled(name: str, value: Given, text: str | None, style: Sequence[str]) -> list[str]:
    """A switch is its flag or nothing, where the style makes a flag of the name."""
    flag = next((word for word in style if word.startswith("-") and "name" in templates.names_in(word)), None)
    if isinstance(value.typed, bool) and flag and "name" in templates.names_in(flag.partition("=")[0]):
        return [templates.fill(flag.partition("=")[0], {"name": name})] if value.typed else []
    return [templates.fill(word, {"name": name, "value": text}) for word in style]


def _is_flag_and_value(first: str, second: str) -> bool:
    """As in `--rate {{rate}}`."""
    is_bare_flag = first.startswith("-") and "=" not in first
    is_bare_value = not second.startswith("-") and "=" not in second
    return is_bare_flag and is_bare_value


def put_together(
    fixed: Sequence[str], given: Mapping[str, Given], values: Values, instructions: Instructions
) -> tuple[list[str], dict[str, str]]:
    """The program's command line, and any variables that a shell script in it needs."""
    line: list[str] = []
    variables: dict[str, str] = {}
    script = shell.script_position(fixed)
    for position, word in enumerate(fixed):
        if position == script:
            word, variables = shell.fill_script(word, values)
            line.append(word)
        elif not templates.lacks_a_value(word, values):
            line.append(templates.fill(word, values))
        elif line and _is_flag_and_value(line[-1], word):
            line.pop()  # this trial has no such parameter, so its flag goes too
    for name, value in given.items():
        line += _styled(name, value, values[name], instructions.styles.get(name, []))
    return line, variables
