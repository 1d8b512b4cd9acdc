"""The `submit` command. Verbs import what they need when they run, so that start-up stays quick."""

import contextlib
import importlib
import os
import signal
import sys
from typing import Annotated, Any

import typer
import typer.core

from submitter import paths
from submitter.cli import options, start_up, terminal
from submitter.errors import ConfigError, InputError, SubmitError

_TASKS = {
    "Write and check a config": ("init", "validate", "preflight", "convert"),
    "Run a job": ("train", "resume", "extend", "cancel", "schedule"),
    "See what it did": ("status", "logs", "list", "report", "fetch", "delete"),
    "Choose hardware": ("profile", "compare", "simulate"),
    "Prepare Google Cloud": ("setup", "doctor", "build", "notebook"),
}
_WITH_VERBS_OF_THEIR_OWN = ("schedule", "notebook")
VERBS = tuple(verb for verbs in _TASKS.values() for verb in verbs)


class _ByTask(typer.core.TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, VERBS))
        for task, verbs in _TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(verb.ljust(width), self.commands[verb].get_short_help_str(100)) for verb in verbs])

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[:1] == ["predict"] and not ctx.resilient_parsing:
            raise InputError("predicting is a program of its own: submit-predict MODEL TABLE")
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_ByTask,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("submit"))
        raise typer.Exit


@app.callback()
def _before_any_verb(
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback with any error.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train and tune a model on this machine, in Docker or on Vertex AI, from one config.

    Start with `submit init`, then `submit train --config example.json`.
    To predict with a model of the built-in trainer, see `submit-predict --help`.
    """
    from submitter.energy import power

    if restored := power.restore(paths.home()):
        terminal.note(restored)


for _verb in VERBS:
    _module = importlib.import_module(f"submitter.cli.{_verb}")
    if _verb in _WITH_VERBS_OF_THEIR_OWN:
        app.add_typer(_module.app, name=_verb)
    else:
        app.command(_verb, cls=options.Verb)(_module.command)


def main() -> None:
    start_up.collect_garbage_less_often()
    start_up.load_only_what_is_used_of_the_sdk()
    debug = "--debug" in sys.argv  # wherever it stands
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # a closed terminal, unless nohup says to ignore it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app([word for word in sys.argv[1:] if word != "--debug"], prog_name="submit")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if debug:
            raise
        if isinstance(error, SubmitError):
            for problem in str(error).split("\n") if isinstance(error, ConfigError) else [str(error)]:
                terminal.error(problem)
            sys.exit(error.exit_code)
        if isinstance(error, OSError) and error.filename:
            terminal.error(f"{error.filename}: {error.strerror}.")
        else:
            terminal.error(f"unexpected {type(error).__name__}: {error}\nRun again with --debug for the traceback.")
        sys.exit(1)
