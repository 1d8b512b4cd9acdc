"""From a program's complaint about its flags, the change to the config that would suit it."""

import difflib
import re

from submit_trainer.runtime.adapter.instructions import DEFAULT_FLAG_STYLE
from submitter.job.fields import plain
from submitter.job.model import Job
from submitter.job.space import walk

REFUSAL = re.compile(
    r"unrecognized arguments|error: argument|No such option|Unknown command line flag"
    r"|[Ii]nvalid (\w+ )?value|are required|does not take a value|Could not override|not used by the HfArgumentParser"
    r"|Could not consume arg|unexpected extra argument|Flags parsing error"
)
_WANTS_WHOLE = re.compile(r"int\w* value.*\d\.0|\d\.0.* valid int|literal for int.*\d\.0")
_TAKES_NO_VALUE = re.compile(r"ignored explicit argument|does not take a value")


def hint(job: Job, output: str) -> str | None:
    parameters = dict(walk(job.search.parameters)) if job.search else {}
    complaint = "\n".join(line for line in output.splitlines() if REFUSAL.search(line) or _WANTS_WHOLE.search(line))
    named = [name for name in parameters if re.search(rf"(?<![\w.]){re.escape(name)}(?![-\w.])", complaint)]
    is_default = job.flag_style == DEFAULT_FLAG_STYLE
    if is_default and "--hydra-help" in output:
        return 'It takes Hydra\'s overrides. Add:\n\nflag_style: "{{name}}={{value}}"'
    if is_default and "Usage: papermill" in output:
        return 'papermill takes parameters after -p. Add:\n\nflag_style: "-p {{name}} {{value}}"'
    if not is_default and "Could not override" in complaint and named:
        return f"Hydra's config has no {named[0]}. Check its spelling, or name the parameter +{named[0]} to add it."
    listed = [name for name in (*named, *parameters) if parameters[name].type == "discrete"]
    if _WANTS_WHOLE.search(complaint) and listed:
        values = parameters[listed[0]].values
        change = f"{listed[0]}: {{type: integer, values: {values}}}"
        return f"Vertex sends discrete values as floats. For whole numbers, write:\n\n{change}"
    if _TAKES_NO_VALUE.search(complaint) and named:
        opposite = f"If it is on unless --no-{named[0]} is given, name the parameter no-{named[0]}."
        return f"That flag takes no value. {opposite} Otherwise write:\n\n{named[0]}: {{type: switch}}"
    offered = {plain(flag): flag for flag in re.findall(r"--(\w[-\w.]*\w)", output) if flag not in parameters}
    for name in named:
        if near := difflib.get_close_matches(plain(name), offered, 1, 0.75):
            return f"It has --{offered[near[0]]}, so rename the parameter {name} to {offered[near[0]]}."
    if named and re.search("unrecognized|No such option|Unknown", complaint):
        return f"Name each parameter as its flag is spelt, or place it in `args` or `env` as {{{{{named[0]}}}}}."
    return None
