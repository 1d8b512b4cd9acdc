"""How parameters reach a program, and what `validate` says when they cannot."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from submit_trainer.runtime.adapter import shell
from submitter import ConfigError, Job, api
from submitter.job.launch import as_received
from tests.helpers import IMAGE, search

SWITCH = {"type": "switch"}
BRANCHES = {
    "opt": {
        "type": "categorical",
        "values": ["adam", "sgd"],
        "conditional": [{"when": ["sgd"], "parameters": {"momentum": {"type": "double", "min": 0, "max": 1}}}],
    }
}


def received(point, parameters, command=("t",), inputs=None, **keys):
    job = Job(command=list(command), search=search(parameters=parameters), inputs=inputs or {}, **keys)
    return as_received(job, job.primary, point, job.primary.program.inputs)[1:]


@pytest.mark.parametrize(
    ("style", "on", "off"),
    [
        ("--{{name}}={{value}}", ["--a"], []),
        ("-{{name}} {{value}}", ["-a"], []),
        ("+{{ name }}={{ value }}", ["+a=true"], ["+a=false"]),
        ("--set={{name}}={{value}}", ["--set=a=true"], ["--set=a=false"]),
    ],
)
def test_a_switch_is_its_flag_or_nothing_where_the_name_is_a_flag(style, on, off):
    assert [received({"a": value}, {"a": SWITCH}, flag_style=style) for value in (True, False)] == [on, off]


def test_papermill_gets_the_spelling_that_it_takes_for_false():
    assert received({"a": False}, {"a": SWITCH}, ["papermill"], flag_style="-p {{name}} {{value}}")[-1] == "False"


@pytest.mark.parametrize("args", [["--momentum={{momentum}}"], ["--momentum", "{{momentum}}"], ["m={{momentum}}"]])
def test_an_argument_goes_with_the_conditional_parameter_that_it_holds(args):
    assert received({"opt": "adam"}, BRANCHES, args=["-v", *args]) == ["-v", "--opt=adam"]
    filled = [word.replace("{{momentum}}", "0.5") for word in args]
    assert received({"opt": "sgd", "momentum": 0.5}, BRANCHES, args=args) == [*filled, "--opt=sgd"]


def test_inputs_follow_the_style_or_stand_where_a_template_puts_them():
    keys = {"inputs": {"data": "/d", "test.dir": "/t"}, "args": ["--data={{data}}/a.csv"], "fixed": {"n": "3"}}
    words = received({"a": True}, {"a": SWITCH}, flag_style="{{name}}={{value}}", **keys)
    assert words == ["--data=/d/a.csv", "test.dir=/t", "n=3", "a=true"]


@given(st.text(st.sampled_from("a \t\n'\"`$();&|*?\\#~{}<>!é"), min_size=1, max_size=12))
def test_no_value_is_read_by_a_shell_as_code(value):
    script = """# don't\nprintf '[%s]' {{v}} "x {{v}}" 'x {{v}}' "it's"{{v}} "$(printf '%s.' {{v}})" \\'{{v}}"""
    filled, variables = shell.fill_script(script, {"v": value})
    printed = subprocess.check_output(["/bin/sh", "-c", filled], env=variables, cwd="/").decode()
    assert printed == f"[{value}][x {value}][x {value}][it's{value}][{value}.]['{value}]"


@pytest.mark.parametrize("start", ["<<END", "<<'END'", '<<-"END"'])
def test_a_value_in_a_here_document_is_as_it_was_given(start):
    filled, variables = shell.fill_script(
        f"cat {start}\nit's: {{{{v}}}}\nEND\nprintf %s. {{{{v}}}}", {"v": "[$1, `a`]"}
    )
    assert subprocess.check_output(["sh", "-c", filled], env=os.environ | variables) == b"it's: [$1, `a`]\n[$1, `a`]."


def test_a_script_loses_the_flag_of_a_parameter_that_the_trial_lacks():
    script = 't --momentum {{momentum}} -m="{{momentum}}" m={{momentum}} --opt {{opt}}'
    assert received({"opt": "adam"}, BRANCHES, ["sh", "-c", script]) == ["-c", "t --opt adam"]


@pytest.mark.parametrize(
    ("command", "args"),
    [
        (["bash", "-euo", "pipefail", "-c", "cd / && export A=1\n/bin/echo\n"], []),
        (["sh", "-c"], ["/bin/echo"]),
        (["env", "A=1", "bash", "-c", '/bin/echo "$@" | cat'], []),
        (["bash", "-c", '/bin/echo "$@"', "--"], []),
        (["bash", "-c", '/bin/echo "$0"'], []),
    ],
)
def test_flags_get_through_a_shell(command, args):
    words = received({"x": 2.0}, search()["parameters"], command, args=args)
    assert subprocess.check_output([command[0], *words], text=True) == "--x=2.0\n"


def parameter(**fields):
    return {"search": search(parameters={"x": fields})}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metrics": {"score": {"pattern": "acc: ([0-9"}}}, "is not a regular expression"),
        ({"metrics": {"score": {"pattern": r"(?P<step>\d+) acc: \S+"}}}, "has no group"),
        ({"metrics": {"score": {"pattern": r"((a{999}){999}){999}"}}}, "too many times"),
        ({"metrics": {"score": {"pattern": "\bacc (.+)"}}}, "single quotes"),
        ({"metrics": {"score": {"pattern": "(a)", "file": "b"}}}, "exactly one of"),
        ({"metrics": {"score": {"patern": "(a)"}}}, "Did you mean pattern?"),
        ({"metrics": {"score": {"file": "/tmp/m.json"}}}, "outside the working folder"),
        ({"outputs": ["../model.pt"]}, "outside the working folder"),
        ({"outputs": ["a/../../b"]}, "outside the working folder"),
        ({"outputs": ["{{model_dir}}/a"]}, "is kept already"),
        ({"args": ["--out={{modeldir}}"]}, "Did you mean {{model_dir}}?"),
        ({"env": {"N": "{{trail}}"}}, "Did you mean {{trial}}?"),
        ({"flag_style": "--{{name}}"}, "should hold {{value}}"),
        ({"flag_style": "none"}, "x would never reach the program"),
        ({"flag_style": "{{name}}={{value}}", "args": ["x=3"]}, "both fixed here and tuned"),
        ({"args": ["{{opt}},{{momentum}}"], "search": search(parameters=BRANCHES)}, "would be left out, with opt"),
        ({"fixed": {"x": 1}}, "is tuned"),
        ({"command": ["bash", "-c", "python a.py && python b.py"]}, 'Write "$@"'),
        ({"command": ["bash", "-c", "python a.py | tee log"]}, 'Write "$@"'),
        ({"system_packages": ["ffmpeg; rm -rf /"]}, "not an apt package"),
        ({"image": "a/b:1", "metrics": {"score": {"pattern": "(a)"}}}, "reading metrics takes our wrapper"),
        ({"image": "a/b:1", "args": ["{{model_dir}}"]}, "`base_image`"),
        ({"image": "a/b:1", **parameter(type="switch")}, "a switch takes our wrapper"),
        (parameter(type="integer", values=[1, 2.5]), "must be whole numbers"),
        (parameter(type="integer", min=1, max=9, step=0.5), "a whole number"),
        (parameter(type="double", min=0, max=1e9, step=1e-9), "Take larger steps"),
        (parameter(type="double", min=1, max=9, step=1, scale="log"), "log scale"),
        (parameter(type="switch", values=["a"]), "on or off"),
    ],
)
def test_validate_refuses(cli, keys, message):
    config = cli.write("job.json", {"command": ["python", "t.py"], "search": search()} | keys)
    with pytest.raises(ConfigError) as caught:
        api.load(config)
    assert message in str(caught.value)


def test_a_pattern_or_a_template_is_not_taken_for_a_placeholder_or_a_clash(cli):
    keys = {"metrics": {"score": {"pattern": r"[acc]{2} (?P<value>[A-Z\d]+)"}}, "outputs": ["[ab].pt"]}
    assert not api.load(cli.config("--x", "{{x}}", "{{user.name}}", search=search(), **keys)).notes


def test_a_source_that_an_image_uri_leaves_behind_is_said(cli):
    (note,) = api.load(cli.config(image=IMAGE)).notes
    assert "none of this code is shipped" in str(note) and "base_image" in str(note)


def test_set_reaches_dotted_names(cli):
    config = cli.config(search=search(parameters={"model.lr": search()["parameters"]["x"]}))
    changes = {"search.parameters.model.lr.max": 3, "search.parameters.data.on.type": "switch"}
    job = api.load(config, changes | {"flag_style": "{{name}}={{value}}", "metrics.val.acc.pattern": "[a] (1)"}).job
    assert (job.search.parameters["model.lr"].max, job.search.parameters["data.on"].type) == (3, "switch")
    assert (job.flag_style, job.metrics["val.acc"].pattern) == ("{{name}}={{value}}", "[a] (1)")


def test_whole_numbers_go_to_vertex_in_order_only_where_a_wrapper_can_mend_them(cli):
    def spec(**keys):
        config = cli.write("job.json", {"command": ["t"], **parameter(type="integer", values=[64, 8]), **keys})
        return api.render(api.load(config))["studySpec"]["parameters"][0]

    assert spec()["discreteValueSpec"] == {"values": [8, 64]}
    assert spec(image="a/b:1")["categoricalValueSpec"] == {"values": ["8", "64"]}


@pytest.mark.parametrize(
    ("text", "tool"),
    [
        ("program: t.py\nmethod: bayes\nmetric: {name: loss}\nparameters: {lr: {min: 0, max: 1}}", "Weights & Biases"),
        ("name: a\nsearcher: {metric: loss}\nhyperparameters: {lr: 1}", "Determined"),
        ("lr: 1\nepochs: 3\nlayers: 2", "We read our own format"),
    ],
)
def test_another_tools_file_is_named_as_such(cli, text, tool):
    with pytest.raises(ConfigError, match=f"not a config that we know.*{tool}"):
        api.load(cli.write("sweep.yaml", text))


@pytest.mark.parametrize(
    "keys",
    [
        {"pools": {"primary": {"env": {"OUT": "{{model_dir}}"}}}},
        {"inputs": {"--data": "gs://bucket/rows"}, "args": ["{{data}}"]},
    ],
)
def test_a_dockerfile_gets_the_wrapper_for_every_template(cli, keys):
    cli.write("Dockerfile", "FROM scratch")
    config = cli.write("job.json", {"dockerfile": "Dockerfile", "command": ["python", "t.py"]} | keys)
    assert api.load(config).job.primary.program.has_wrapper
