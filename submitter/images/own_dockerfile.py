"""Adds the wrapper to the user's own Dockerfile, for a job that needs it."""

import contextlib
import json
import re

from submitter.errors import InputError
from submitter.images import our_loop
from submitter.job import scripts
from submitter.job.program import WRAPPER

CONTEXT = ".submit"  # the folder of our files, beside the user's
SETUP_FILES = ("apt-install.sh", "make-venv.sh", "wrapper.txt", WRAPPER)
_INSTRUCTION = re.compile(
    r"^[ \t]*(?P<word>[A-Za-z]+)[ \t]+(?P<rest>(?:\\[ \t]*\n(?:[ \t]*(?:#.*)?\n)*|.)*)", re.MULTILINE
)
_COPY_SETUP = f"COPY {CONTEXT}/containers /opt/submit/setup\n"
_INSTALL = "sh /opt/submit/setup/make-venv.sh /opt/submit-wrapper /opt/submit/setup/wrapper.txt"


def _last_stage(text: str) -> list[re.Match[str]]:
    instructions = list(_INSTRUCTION.finditer(text))
    starts = [place for place, each in enumerate(instructions) if each["word"].upper() == "FROM"]
    return instructions[starts[-1] :] if starts else instructions


def _last(stage: list[re.Match[str]], *words: str) -> re.Match[str] | None:
    return next((each for each in reversed(stage) if each["word"].upper() in words), None)


def _words(instruction: re.Match[str]) -> list[str]:
    """The words of an ENTRYPOINT or a CMD. One in the shell form is changed so that it hands its arguments on."""
    text = re.sub(r"\\[ \t]*\n(?:[ \t]*(?:#.*)?\n)*", " ", instruction["rest"]).strip()
    with contextlib.suppress(ValueError):
        if text.startswith("["):
            return [str(word) for word in json.loads(text)]
    line = ["/bin/sh", "-c", text]
    if scripts.swallows_flags(line):
        raise InputError(
            f"the Dockerfile's {instruction['word']} would keep the flags from your program. Give a `command`."
        )
    return scripts.handing_flags_on(line, [])[0]


def with_wrapper(text: str, *, has_command: bool, has_loop: bool) -> str:
    install = " && ".join([_INSTALL, *([our_loop.INSTALL] if has_loop else []), "touch /opt/submit/done"])
    text = text.replace("\r\n", "\n").rstrip() + "\n"
    stage = _last_stage(text)
    user, last_copy, entry_point = _last(stage, "USER"), _last(stage, "COPY", "ADD"), _last(stage, "ENTRYPOINT")
    ending = [
        "USER root",
        *([] if last_copy else [_COPY_SETUP.strip()]),
        f'RUN ["/bin/sh", "-c", "[ -e /opt/submit/done ] || {{ {install}; }}"]',
        f"COPY {CONTEXT}/trainer /opt/submit/trainer",
        *(our_loop.code_steps(CONTEXT) if has_loop else []),
        f'RUN ["install", "-D", "-m755", "/opt/submit/setup/{WRAPPER}", "/usr/local/bin/{WRAPPER}"]',
        *([f"USER {user['rest']}"] if user else []),
    ]
    if not has_command:
        start = entry_point or _last(stage, "CMD")
        if start is None:
            raise InputError("the Dockerfile has no ENTRYPOINT of its own for our wrapper to start. Give a `command`.")
        ending += [f"ENTRYPOINT {json.dumps([WRAPPER, *_words(start)])}", *([] if entry_point else ["CMD []"])]
    if last_copy:
        # The last COPY is usually the code, so installing before it spares each edit the install. If the image has
        # no Python by then, this step does nothing, and the one at the end installs.
        early = f'RUN ["/bin/sh", "-c", "{{ command -v python3 && {install}; }} >/dev/null 2>&1 || true"]\n'
        text = text[: last_copy.start()] + _COPY_SETUP + early + text[last_copy.start() :]
    return text + "".join(f"{step}\n" for step in ending)
