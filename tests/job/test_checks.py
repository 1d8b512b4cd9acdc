import pytest

from submitter import InputError, Job
from submitter.formats import prices
from submitter.job import checks, cost
from tests.helpers import IMAGE, search

FOREST = ["--model-type=RandomForest", "--data-name=airline-sample"]


def findings(fatal, **keys):
    return " ".join(f.message for f in checks.check(Job.model_validate({"image": IMAGE} | keys)) if f.fatal == fatal)


@pytest.mark.parametrize(
    ("machine", "gpu", "count", "expected"),
    [
        ("n1-standard-8", "t4", 4, None),
        ("n1-standard-8", "V100", 8, None),
        ("g2-standard-32", "L4", 1, None),
        ("a2-megagpu-16g", "nvidia-tesla-a100", 16, None),
        ("e2-standard-4", "T4", 1, "These take 1: n1-standard-4, n1-standard-8"),
        ("n1-standard-16", "V100", 1, "takes 2 or 4 or 8 V100, not 1. Use 2, or the machine n1-standard-8"),
        ("n1-standard-64", "T4", 2, "Use 4"),
        ("n1-standard-8", "T4", 3, "Use 4"),
        ("g2-standard-24", "L4", 1, "Use 2"),
        ("n1-standard-8", "A100", 1, "a2-highgpu-1g"),
        ("a2-highgpu-2g", None, 0, "accelerator: {type: A100, count: 2}"),
        ("n1-standard-2", None, 0, "Use n1-standard-4"),
        ("n1-standard-8", "K80", 1, "successor is the T4"),
        ("n1-standard-8", "T5", 1, "not an accelerator"),
    ],
)
def test_machine_and_accelerator(machine, gpu, count, expected):
    errors = findings(True, machine=machine, accelerator=gpu and {"type": gpu, "count": count})
    assert expected in errors if expected else not errors


def test_regions_and_what_only_warns():
    assert "These do: europe-west4" in findings(True, accelerator="V100", region="europe-west1")
    assert "Use its region, us-central1" in findings(True, region="us-central1-a")
    unknown = {"machine": "z9-standard-8", "region": "mars-north1", "accelerator": "T4"}
    assert not findings(True, **unknown)
    assert all(word in findings(False, **unknown) for word in ("z9-standard-8", "mars-north1", "2027-08-01"))


def tuning(name, **space):
    return search(metric="hpo_accuracy", parameters={name: space or {"type": "integer", "min": 1, "max": 9}})


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"args": [*FOREST, "--compute-type=GPU"]}, "--compute-type=GPU needs an accelerator"),
        (
            {"search": tuning("hpo-max-depth") | {"metric": "quality"}},
            "waits for 'quality', but the trainer reports 'hpo_accuracy'",
        ),
        ({"search": tuning("hpo-lr")}, "RandomForest ignores --hpo-lr"),
        ({"search": tuning("hpo-max-deph")}, "Did you mean --hpo-max-depth?"),
        ({"search": tuning("hpo-max-features", type="double", min=0.5, max=1.5)}, "at most 1"),
        ({"search": tuning("hpo-num-est", type="double", min=10, max=20)}, "needs a whole number"),
        ({"image": "cpu", "accelerator": "T4"}, "cannot grow trees on a GPU"),
        ({"accelerator": "P4"}, "RAPIDS does not run on the P4"),
        ({"args": ["--data-name=mnist"], "image": "tensorflow", "workers": 1}, "trains on one machine"),
        ({"args": ["--data-name=mnist"]}, "needs the tensorflow image"),
        ({"args": [*FOREST, "--hpo-num-bins=2048"], "accelerator": "T4"}, "at most 1024 bins"),
        ({"search": tuning("hpo-num-bins", type="integer", min=8, max=1025), "accelerator": "T4"}, "at most 1024"),
        ({"args": []}, "no data to train on"),
    ],
)
def test_the_built_in_trainer_is_checked_before_it_runs(keys, expected):
    assert expected in findings(True, **{"image": "rapids", "args": FOREST} | keys)


@pytest.mark.parametrize(
    "keys", [{}, {"accelerator": "T4", "workers": 1}, {"accelerator": "T4", "args": ["--model-type=XGBoost"]}]
)
def test_many_bins_are_fine_wherever_cuml_does_not_grow_the_trees(keys):
    args = [*FOREST, "--hpo-num-bins=2048", *keys.get("args", [])]
    assert not findings(True, image="rapids", **keys | {"args": args})


@pytest.mark.parametrize(
    ("keys", "usd", "words"),
    [
        (
            {"machine": "n1-standard-8", "accelerator": "T4"},
            0.4369977 + 0.4025 + 0.0267808,
            "list prices of 2026-10-13",
        ),
        ({"machine": "a2-highgpu-1g", "accelerator": "A100", "workers": 1}, 2 * (4.425248914 + 0.0267808), "list"),
        ({"region": "mars-north1"}, 0.21849885 + 0.0267808, "mars-north1 differs"),
        ({"machine": "z9-a-1"}, None, "has no z9-a-1"),
    ],
)
def test_hourly_price(keys, usd, words):
    rate = cost.rate(Job.model_validate(keys), prices.load())
    assert rate.usd == (usd and pytest.approx(usd))
    assert words in rate.caveat


def test_the_users_table_wins(tmp_path, monkeypatch):
    (tmp_path / "own.csv").write_text("My prices\nName;USD;Includes GPUs\ng2-standard-8;1,25;yes\npd-ssd;0\n", "utf-16")
    monkeypatch.setenv("SUBMIT_PRICES", str(tmp_path / "own.csv"))
    assert cost.rate(Job(machine="g2-standard-8", accelerator="L4"), prices.load()).usd == 1.25


@pytest.mark.parametrize("budget", [0.5, 3, 1e6])
def test_a_budget_bounds_the_worst_case(budget):
    job = Job(accelerator="T4", budget_usd=budget, search=search())
    rate = cost.rate(job, prices.load())
    assert cost.total(job, rate.usd, cost.trial_timeout(job, rate)) <= budget


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"budget_usd": 0.01}, "too small"),
        ({"region": "mars-north1"}, "without a price"),
        ({"machine": "z9-a-1"}, "without a price"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(keys, expected):
    job = Job.model_validate({"budget_usd": 10} | keys)
    with pytest.raises(InputError, match=expected):
        cost.trial_timeout(job, cost.rate(job, prices.load()))


@pytest.mark.parametrize(
    ("keys", "image"),
    [
        ({"args": ["--data-input-path=robert"]}, "cpu"),
        ({"args": ["--data-input-path=a", "--label", "is_dense"], "accelerator": "T4"}, "rapids"),
        ({"args": ["--data-input-path=a", "--hpo-units=64"]}, "tensorflow"),
        ({"args": ["--data-input-path=a", "--model-type", "bert"]}, "tensorflow"),
        ({"args": ["--data-name=Fashion-MNIST"]}, "tensorflow"),
        (
            {
                "args": ["--data-input-path=a"],
                "search": search(metric="hpo_accuracy", parameters={"epochs": {"type": "integer", "min": 1, "max": 3}}),
            },
            "tensorflow",
        ),
    ],
)
def test_the_trainers_image_follows_its_parsed_flags(keys, image):
    job = Job.model_validate(keys)
    assert job.primary.image == image and not [finding for finding in checks.check(job) if finding.fatal]


@pytest.mark.parametrize(
    "keys",
    [
        {"dockerfile": "Dockerfile", "args": ["--data-name=cifar"]},
        {"dockerfile": "Dockerfile", "args": ["--hpo-lr=0.1", "--data-input-path=a"]},
        {"image": IMAGE, "args": ["--data-name=cifar", "--batch=4"]},
        {"image": IMAGE, "args": ["--data-name=mnist"], "search": search()},
    ],
)
def test_another_program_with_a_flag_like_ours_is_not_taken_for_the_trainer(keys):
    job = Job.model_validate(keys)
    assert not checks.check(job) and not job.primary.program.inputs and not job.primary.program.reads_uris
