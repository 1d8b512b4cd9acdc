import csv
import lzma
import math

import pytest

from submitter import InputError
from submitter.energy import simulator, study, synthetic, traces
from submitter.energy.policies import POLICIES
from submitter.energy.policy import Outcome, Setting
from submitter.energy.simulator import Rules
from tests.helpers import SHARED, needs_shared

ZEUS = SHARED / "data/zeus"
HEADER = "group,start_time,end_time,dataset,runtime_ratio\n"


def rows_of(name):
    return list(csv.DictReader((ZEUS / name).read_text().splitlines()))


@pytest.fixture(scope="module")
def reference():
    return {(r["section"], r["gpu"], r["workload"], r["policy"], r["metric"]): r for r in rows_of("reference.csv")}


@needs_shared
def test_zeus_matches_the_authors_attempt_for_attempt():
    workloads = traces.read_workloads(ZEUS, "v100")
    for name, workload in workloads.items():
        theirs = [row for row in rows_of("reference_trajectory.csv") if row["workload"] == name]
        for row, ours in zip(theirs, simulator.replay_job(workload, Rules("zeus"), 1), strict=True):
            assert (ours.size, ours.limit, str(ours.reached)) == (
                int(row["batch_size"]),
                int(row["power_limit"]),
                row["reached"],
            )
            assert (ours.energy, ours.seconds) == pytest.approx(
                (float(row["energy_j"]), float(row["time_s"])), rel=1e-9
            )
    assert len(workloads) == 6


@needs_shared
@pytest.mark.parametrize("gpu", traces.GPUS)
def test_oracles_and_mean_regrets_match_and_frontier_halves_them(gpu, reference):
    workloads = traces.read_workloads(ZEUS, gpu)
    seeds = range(1, 51 if gpu == "v100" else 11)
    zeus, ours = (study.simulate(workloads, Rules(policy), seeds=seeds, processes=1) for policy in ("zeus", "frontier"))
    for name, summary in zeus.items():
        for policy, found in (("oracle", summary.oracle), ("default", summary.default)):
            expected = [
                float(reference["static", gpu, name, policy, key]["value"])
                for key in ("cost", "batch_size", "power_limit")
            ]
            assert [found.cost, found.size, found.limit] == pytest.approx(expected, rel=1e-6)
        assert summary.regret == pytest.approx(
            float(reference["single_job", gpu, name, "zeus", "regret_in_optimal_jobs"]["value"]), rel=1e-5
        )
    assert sum(summary.regret for summary in ours.values()) < sum(summary.regret for summary in zeus.values()) / 2


@needs_shared
def test_groups_match_the_reference_and_frontier_costs_no_more(reference):
    workloads = traces.read_workloads(ZEUS, "v100")
    groups = traces.read_groups(ZEUS / "synthetic_groups.csv", workloads)
    zeus, ours = (
        study.simulate(workloads, Rules(policy), groups=groups, processes=1) for policy in ("zeus", "frontier")
    )
    for name, summary in zeus.items():
        keys = ("attempts", "energy", "time", "cost_over_default")
        expected = [float(reference["synthetic_groups", "v100", name, "zeus", key]["value"]) for key in keys]
        assert [summary.attempts, summary.energy_joules, summary.time_seconds] == pytest.approx(expected[:3], rel=1e-6)
        assert summary.cost_over_default == pytest.approx(expected[3], rel=1e-3)
        assert ours[name].cost <= summary.cost


@pytest.mark.slow
def test_on_our_own_trace_each_policy_beats_the_last_and_cores_do_not_matter():
    results = [
        study.simulate(synthetic.workloads(), Rules(policy), seeds=range(1, 31), processes=1) for policy in POLICIES
    ]
    for name in results[0]:
        assert results[0][name].regret > results[1][name].regret > results[2][name].regret
    assert study.simulate(synthetic.workloads(), Rules("frontier"), seeds=range(1, 31), processes=2) == results[2]


@pytest.mark.parametrize("policy", ["zeus", "frontier"])
def test_a_window_follows_drifting_costs(policy):
    chooser, chosen = POLICIES[policy](Setting((1, 2), 1, (100,), window=3)), []
    for run in range(40):
        chosen.append(size := chooser.choose(False).size)
        epochs = {1: 10 if run < 20 else 15, 2: 11.5}[size]
        chooser.observe(Outcome(size, epochs, True, epochs, {100: 1.0}))
    assert chosen[10:20] == [1] * 10 and chosen[23:].count(2) >= 15


@pytest.mark.slow
def test_the_command_replays_a_compressed_trace_and_writes_its_history(cli):
    jobs = "".join(f"=g,{n * 10},{n * 10 + 25},synthetic-text,{1 + n % 2}\n" for n in range(30))
    (cli.folder / "groups.csv.xz").write_bytes(lzma.compress((HEADER + jobs).encode()))
    result = cli.json("simulate", "--groups", "groups.csv.xz", "--history", "history.csv")
    rows = list(csv.DictReader((cli.folder / "history.csv").read_text().splitlines()))
    assert result["synthetic"] and {row["group"] for row in rows} == {"'=g"}
    assert sum(row["reached"] == "True" for row in rows) == 30
    assert math.fsum(float(row["energy_j"]) for row in rows) == pytest.approx(
        result["workloads"]["synthetic-text"]["energy_joules"]
    )
    assert "synthetic" in cli("simulate", "--seeds", 1).stdout.splitlines()[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER.replace("end_time,", ""), "no column 'end_time'"),
        (HEADER + "g,1,2,mnist,1\n", "line 2: unknown dataset 'mnist'"),
        (HEADER + "g,1,soon,synthetic-text,1\n", "line 2: end_time is missing or invalid"),
        (HEADER + "g,3,2,synthetic-text,1\n", "before start_time"),
        (HEADER, "no jobs"),
    ],
)
def test_a_bad_trace_names_the_cause(cli, text, cause):
    with pytest.raises(InputError, match=cause):
        traces.read_groups(cli.write("groups.csv", text), synthetic.workloads())
