"""With `bash -c SCRIPT`, the words after the script reach a program only where the script hands them on."""

import os
import re
import shlex
from collections.abc import Sequence

from submit_trainer.runtime.adapter.shell import script_position

_HANDS_ON = re.compile(r"\$\{?[@*1-9]")
_TAKES_FIRST = re.compile(r"\$\{?0")
# Commands that prepare for a program, and so are never the one that the flags are for.
_PREPARING = (
    r"(\.|source|cd|echo|printf|export|set|unset|ulimit|mkdir|ls|pwd|date|env|cp|ln|chmod|tar|unzip|sleep|true"
    r"|nvidia-smi|apt-get|gsutil|gcloud|(python[\d.]* -m |uv )?pip3?|uv sync|poetry install|conda activate)"
    r"( .*)?|\w+=\S*"
)


def _commands(script: str) -> list[str] | None:
    """The commands of a script that is a plain chain. None for a script with a pipe, a loop, a comment or the like."""
    reader = shlex.shlex(script.strip().replace("\\\n", " "), posix=True, punctuation_chars="();<>|&\n")
    reader.whitespace, reader.whitespace_split, reader.commenters = " \t", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in reader:
            if word.replace("\n", "") in ("&&", ";", "") and word:
                commands.append([])
            elif word.startswith("#") or word.strip("\n") in ("|", "||", "&", "<<", "(", ")", "{", "do", "then"):
                return None
            else:
                commands[-1].append(word)
    except ValueError:
        return None
    return [" ".join(command) for command in commands]


def _ends_in_its_only_program(script: str) -> bool:
    commands = _commands(script)
    return bool(commands and commands[-1] and all(re.fullmatch(_PREPARING, each) for each in commands[:-1]))


def swallows_flags(words: Sequence[str]) -> bool:
    """Whether these words run a script that would lose its flags, and does not show which program should get them."""
    position = script_position(words)
    if position is None:
        return False
    script = words[position]
    return not (_HANDS_ON.search(script) or _TAKES_FIRST.search(script) or _ends_in_its_only_program(script))


def handing_flags_on(command: list[str], args: list[str]) -> tuple[list[str], list[str]]:
    """The command and arguments, changed so that all the flags after a script reach its program."""
    words = [*command, *args]
    position = script_position(words)
    if position is None or swallows_flags(words):
        return command, args
    script, rest = words[position], words[position + 1 :]
    if not _HANDS_ON.search(script) and not _TAKES_FIRST.search(script):
        script = f'{script.rstrip()} "$@"'
    # The first word after the script is its own name, $0, which "$@" leaves out.
    has_name = bool(rest) and (rest[0] in ("-", "--") or not (rest[0].startswith("-") or "=" in rest[0]))
    name = [] if has_name or _TAKES_FIRST.search(script) else [os.path.basename(words[0])]
    changed = [*words[:position], script, *name, *rest]
    command_length = len(command) + len(name) if position < len(command) else len(command)
    return changed[:command_length], changed[command_length:]
