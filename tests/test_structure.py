"""Rules of the design that an import check cannot hold."""

import ast
import re

from tests.helpers import ROOT

SOURCES = {path.relative_to(ROOT / "submitter").as_posix(): path.read_text() for path in ROOT.glob("submitter/**/*.py")}


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


def test_a_flag_is_joined_to_its_value_in_one_place():
    assert files_with(r'f"(--\{\w+\}|\{dashed\(\w+\)\}|\{flag\})=') == {"job/arguments.py"}


def test_nothing_outside_the_backends_asks_which_one_it_has():
    asking = files_with(r"""\.backend (==|!=|in|not in) |isinstance\(\w+, (Container|Process|CustomJob)Runner""")
    # The config's model says what was asked for, which decides whether its image needs the wrapper.
    assert asking and all(name.startswith("backends/") for name in asking - {"job/model.py"})


def test_no_runner_or_plan_changes_a_trial_or_a_run():
    def changes_one(name):
        nodes = ast.walk(ast.parse(SOURCES[name]))
        targets = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
        return any(re.match(r"(self\._)?(run|trial)\.", ast.unparse(target)) for target in targets)

    runners_and_plans = files_with(r"class \w+Runner\b|class \w+\(Plan\)")
    assert len(runners_and_plans) >= 6 and not list(filter(changes_one, runners_and_plans))
    assert changes_one("search/loop.py")
