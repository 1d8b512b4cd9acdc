"""The forms here are Google's own, or were pasted from real jobs; docs/verified.md names the sources."""

import json
import os
import socket
import subprocess
import sys

import pytest

from submit_trainer.runtime.errors import InputError, TrainerError
from submit_trainer.tables.dataset import AIRLINE_SAMPLE
from submit_trainer.training import cluster
from submit_trainer.training.cluster import Cluster
from tests.helpers import until

PRIMARY = "cmle-training-workerpool0-b644f12a34-0"
POOLS = {"workerpool0": [f"{PRIMARY}:2222"], "workerpool1": ["w-0:2222", "w-1:2222"], "workerpool2": ["s-0:2222"]}
JOB = '{"python_module":"","package_uris":[],"job_args":[]}'


def spec(pools, role, index=0, **more):
    return json.dumps({"cluster": pools, "environment": "cloud", "task": {"type": role, "index": index}} | more)


@pytest.fixture
def given(monkeypatch):
    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return cluster.current()

    return read


@pytest.mark.parametrize(
    "text",
    [
        '{"cluster":{"chief":["h:2222"]},"task":{"type":"chief","index":0}}',
        spec({"chief": [f"{PRIMARY}:2222"]}, "chief", job=JOB, open_ports=[3333]),
        spec({"master": ["h:2222"]}, "master", job={}),
        spec({"workerpool0": ["h:2222"]}, "workerpool0"),
        spec({"chief": ["h"]}, "workerpool0", "0"),
        spec({"chief": "h:port", "workerpool1": []}, "new-role", None),
        spec({"renamed": ["h:2222"]}, "renamed"),
        '{"cluster": {"chief": ["h:2222"]}, "task": "chief"}',
        *("", " ", "{}", "null", "[]", "7", "{not json", '{"cluster": null}', '{"cluster": {"chief": 3}}'),
    ],
)
def test_nothing_in_the_variables_stops_a_lone_machine(given, text):
    assert given(CLUSTER_SPEC=text, TF_CONFIG="{}", RANK="x", WORLD_SIZE="") == Cluster()


@pytest.mark.parametrize(
    ("text", "rank"),
    [
        (spec(POOLS, "workerpool0", job=JOB), 0),
        (spec(POOLS, "workerpool1", 1, open_ports=[3333]), 2),
        (spec(POOLS, "workerpool1", "0"), 1),
        (spec({"chief": [f"{PRIMARY}:2222"], "worker": ["a:1", "b:1"]}, "worker", 1), 2),
        (spec({"master": [PRIMARY], "workerpool1": ["a:1", "b:1"]}, "master"), 0),
        (spec({"worker": [f"{PRIMARY}:2222", "a:1", "b:1"]}, "worker", 1), 1),
    ],
)
def test_every_form_of_several_machines(given, text, rank):
    assert given(CLUSTER_SPEC=text) == Cluster(3, rank, PRIMARY, 2222)


@pytest.mark.parametrize("role", ["workerpool2", "workerpool3", "ps", "evaluator"])
def test_other_roles_do_not_train(given, role):
    assert given(CLUSTER_SPEC=spec(POOLS, role)).rank is None


def test_the_other_variables_stand_in_for_an_unreadable_cluster_spec_only(given):
    ranks = {"MASTER_ADDR": "h", "MASTER_PORT": "3333", "RANK": "1", "WORLD_SIZE": "2"}
    assert given(**ranks) == Cluster()
    assert given(CLUSTER_SPEC="?") == Cluster(2, 1, "h", 3333)
    assert given(TF_CONFIG=spec({"chief": ["c:1"], "worker": ["w:1"]}, "chief")) == Cluster(2, 0, "c", 1)


@pytest.mark.parametrize("text", [spec(POOLS, "stranger"), spec(POOLS, "workerpool1", 2)])
def test_one_of_several_machines_never_guesses_its_place(given, text):
    with pytest.raises(InputError, match="not which of them this is"):
        given(CLUSTER_SPEC=text)


@pytest.mark.parametrize(
    "variables",
    [
        {"CLUSTER_SPEC": '{"cluster":{"chief":["h:2222"]},"task":{"type":"chief","index":0}}'},
        dict.fromkeys(("CLOUD_ML_HP_METRIC_TAG", "CLOUD_ML_TRIAL_ID", "AIP_MODEL_DIR", "SUBMIT_TARGET"), ""),
        {"CLOUD_ML_HP_METRIC_FILE": "/proc/absent/metrics", "OMP_NUM_THREADS": "²"},
        {"CLOUD_ML_HP_METRIC_FILE": "bare-name", "CLOUD_ML_TRIAL_ID": "0"},
        {"CLOUD_ML_HP_METRIC_TAG": "training/hptuning/metric"},
    ],
)
def test_a_lone_machine_trains_whatever_it_does_not_need(grow, variables, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert grow(AIRLINE_SAMPLE, "--label=ArrDelayBinary", "--sample=0.05", "--max-steps=2").metadata["score"] > 0.5


def test_a_trial_does_need_its_metric_file(grow, monkeypatch):
    monkeypatch.setenv("CLOUD_ML_HP_METRIC_FILE", "/proc/absent/metrics")
    monkeypatch.setenv("CLOUD_ML_TRIAL_ID", "1")
    with pytest.raises(TrainerError, match="cannot write hypertune's metric file"):
        grow(AIRLINE_SAMPLE, "--label=ArrDelayBinary", "--sample=0.05")


# The primary's name is unknown to the worker at first, and never known to the primary. Each call to XGBoost's
# collective is printed, to show which port it was sent to. The worker signs off late.
SLOW_NAMES = """
import os, socket, time
from xgboost import collective
from submit_trainer.__main__ import main

look_up, failures, join = socket.getaddrinfo, [0], collective.init

def slow_look_up(host, *rest, **options):
    if host[0].isdigit():
        return look_up(host, *rest, **options)
    failures[0] += 1
    if os.environ["ROLE"] == "workerpool0" or failures[0] <= 3:
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return look_up("127.0.0.1", *rest, **options)

socket.getaddrinfo = socket.gethostbyname = slow_look_up
collective.init = lambda **options: (print("tracker port", options["dmlc_tracker_port"]), join(**options))
if os.environ["ROLE"] != "workerpool0":
    sign_off = collective.finalize
    collective.finalize = lambda: (time.sleep(2), sign_off())
main()
"""


@pytest.mark.slow
def test_machines_meet_on_the_named_port_despite_slow_names_and_strangers(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    pools = {"workerpool0": [f"{PRIMARY}:{port}"], "workerpool1": ["worker:2222"]}

    def start(role):
        words = ["--data-name=airline-sample", "--max-steps=2", "--worker-timeout=120", f"--job-dir={tmp_path}"]
        variables = os.environ | {"CLUSTER_SPEC": spec(pools, role), "ROLE": role, "OMP_NUM_THREADS": "1"}
        return subprocess.Popen(
            [sys.executable, "-c", SLOW_NAMES, *words], env=variables, stdout=subprocess.PIPE, text=True
        )

    def probe_like_a_health_check():
        with socket.socket() as stranger:
            return stranger.connect_ex(("127.0.0.1", port)) == 0 and stranger.send(b"GET / HTTP/1.0\r\n\r\n")

    replicas = [start("workerpool0")]
    until(probe_like_a_health_check)
    replicas.append(start("workerpool1"))
    for replica in replicas:
        assert f"tracker port {port}" in replica.communicate()[0] and replica.returncode == 0
    assert (tmp_path / "metadata.json").exists()
