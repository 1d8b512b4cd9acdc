"""`submit-wrapper COMMAND...`: the entry point that images start every program through."""

import importlib.util
import os
import sys

from submit_trainer.runtime.environment import PACKED_FLAG


def _become_a_packed_machine(assignment: str, entry_point: list[str]) -> None:
    if importlib.util.find_spec("submitter") is None:
        sys.exit("submit-wrapper: this image cannot run a packed job. Build it from a config whose engine is packed.")
    isolation = "-I" if sys.flags.isolated else "-P"
    keeper = [sys.executable, isolation, "-u", "-m", "submitter.backends.packed.keeper"]
    os.execv(sys.executable, [*keeper, assignment, *entry_point])


def main(words: list[str]) -> int | str:
    if not words:
        return "usage: submit-wrapper COMMAND..."
    flag, _, assignment = words[-1].partition("=")
    if flag == PACKED_FLAG:
        _become_a_packed_machine(assignment, words[:-1])
    from submit_trainer.runtime.wrapper import run

    return run(words)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
