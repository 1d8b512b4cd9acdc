import pytest

from submitter import ConfigError, load
from tests.helpers import search

TEAM = """
project: team-project
bucket: team-bucket
service_account: runner@team-project.iam.gserviceaccount.com
labels: {team: vision, tier: batch}
env: {FOO_BAR: theirs}
maxWait: 10m
args: [--data-name=airline-sample]
"""


def refusal(path):
    with pytest.raises(ConfigError) as raised:
        load(path)
    return str(raised.value)


def test_a_teams_file_is_merged_under_the_job(cli):
    cli.write("team.yaml", TEAM)
    own = "extends: ../team.yaml\nlabels: {tier: null, owner: me}\nenv: {FOOBAR: mine}\nbucket: ~\nmax_wait: 20m"
    job = load(cli.write("jobs/mine.yaml", own)).job
    assert (job.name, job.project, job.bucket, job.max_wait) == ("mine", "team-project", None, 1200)
    assert job.labels == {"team": "vision", "owner": "me"}
    assert job.env == {"FOO_BAR": "theirs", "FOOBAR": "mine"}


def test_the_later_of_several_wins_and_each_may_extend_others(cli):
    cli.write("base.json", {"region": "us-east1", "spot": True, "timeout": "1h", "args": "--data-name=airline-sample"})
    cli.write("a.yaml", "extends: base.json\ntimeout: 2h")
    cli.write("b.yaml", "extends: base.json\nregion: us-west1\ntimeout: 3h")
    cli.write("empty.yaml", "# nothing yet")
    job = load(cli.write("job.yaml", "extends: [a.yaml, b.yaml, empty.yaml]"), {"spot": False}).job
    assert (job.region, job.timeout, job.spot) == ("us-west1", 3 * 3600, False)


def test_a_range_is_narrowed_and_another_kind_of_parameter_replaces_it(cli):
    cli.write("task.py", "")
    cli.write("base.json", {"command": "python task.py", "search": search()})
    narrowed = cli.write("a.json", {"extends": "base.json", "search": {"parameters": {"x": {"max": 3}}}})
    assert load(narrowed).job.search.parameters["x"].bounds == (1, 3)
    listed = {"x": {"type": "categorical", "values": ["a", "b"]}}
    replaced = cli.write("b.json", {"extends": "base.json", "search": {"parameters": listed}})
    assert load(replaced).job.search.parameters["x"].choices == ["a", "b"]


def test_each_path_is_relative_to_the_file_that_holds_it(cli, monkeypatch):
    shared, own = cli.write("team/data/rows.txt", "1"), cli.write("jobs/more.txt", "2")
    cli.write("team/code/task.py", "")
    cli.write("team/team.yaml", "source: code\ncommand: python task.py\ninputs: {rows: data/rows.txt}")
    cli.write("jobs/job.yaml", "extends: ../team/team.yaml\ninputs: {more: more.txt}")
    monkeypatch.chdir(cli.folder)
    job = load("jobs/job.yaml").job
    assert (job.source, job.inputs) == (str(cli.folder / "team/code"), {"rows": str(shared), "more": str(own)})
    converted = cli("convert", "--config", "jobs/job.yaml").stdout
    assert str(shared) in converted and '"more.txt"' in converted


def test_the_trainers_data_is_found_from_the_file_that_names_it(cli):
    table = cli.write("team/rows.csv", "x,y\n" + "".join(f"{n},{n % 2}\n" for n in range(50)))
    cli.write("team/team.yaml", "args:\n  - --label=y\n  - --data-input-path=rows.csv")
    assert f"--data-input-path={table}" in load(cli.write("job.yaml", "extends: team/team.yaml")).job.args


def test_an_error_points_at_the_file_and_line_of_its_value(cli):
    team = cli.write("team.yaml", "project: team-project\nlabels:\n  Team: vision\nmachin: n1-standard-4")
    own = cli.write("job.yaml", "extends: team.yaml\nlabels: {owner: me}\ntimeout: soon")
    said = refusal(own)
    assert f"{team}, line 3: labels.Team" in said and f"{team}, line 4: machin" in said
    assert f"{own}, line 3: timeout" in said


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("extends: job.yaml", "in a circle"),
        ("extends: ./sub/../other.yaml", "in a circle"),
        ("extends: absent.yaml", "other.yaml, line 1: extends: there is no file"),
        ("extends: gs://bucket/team.yaml", "a file on this machine"),
        ("extends: {a: b}", "a file on this machine"),
        ("- a list", "should be a mapping"),
        ("trainingInput: {scaleTier: BASIC}", "not a native config"),
        ("extend: job.yaml", "Did you mean extends?"),
    ],
)
def test_what_cannot_be_extended_is_refused(cli, other, cause):
    cli.write("other.yaml", other)
    assert cause in refusal(cli.write("job.yaml", "extends: other.yaml"))


def test_files_that_each_name_the_next_twice_are_refused_quickly(cli):
    for level in range(40):
        cli.write(f"{level}.yaml", f"extends: [{level + 1}.yaml, {level + 1}.yaml]")
    cli.write("40.yaml", "spot: true")
    assert "at most 50 files" in refusal(cli.folder / "0.yaml")


@pytest.mark.parametrize(
    ("inherited", "own", "expected"),
    [
        ("T4", "{count: 2}", ("NVIDIA_TESLA_T4", 2)),
        ("T4", "{type: V100}", ("NVIDIA_TESLA_V100", 1)),
        ("{type: T4, count: 2}", "V100", ("NVIDIA_TESLA_V100", 1)),
    ],
)
def test_a_mapping_merges_over_an_accelerator_that_is_one_word(cli, inherited, own, expected):
    cli.write("team.yaml", f"{TEAM}accelerator: {inherited}")
    accelerator = load(cli.write("job.yaml", f"extends: team.yaml\naccelerator: {own}")).job.accelerator
    assert (accelerator.type, accelerator.count) == expected


def test_a_count_over_no_accelerator_asks_for_the_type(cli):
    cli.write("team.yaml", f"{TEAM}accelerator: none")
    assert "needs type" in refusal(cli.write("job.yaml", "extends: team.yaml\naccelerator: {count: 2}"))


@pytest.mark.parametrize("size", ["500", "500 GB"])
def test_a_disk_keeps_its_size_when_only_its_type_is_changed(cli, size):
    team = cli.write("team.yaml", f"{TEAM}disk: {size}")
    extended = load(cli.write("job.yaml", "extends: team.yaml\ndisk: {type: pd-standard}"))
    for config in (extended, load(team, {"disk.type": "pd-standard"})):
        assert (config.job.disk.type, config.job.disk.size_gb) == ("pd-standard", 500)
