import csv
import os
import re
import shutil
import subprocess

import pytest

from submitter import Job, Run, Trial
from submitter.advice import edges
from submitter.advice.report import analysis, page
from submitter.history.record import Record
from tests.helpers import search

HOSTILE = "<script>document.title='run'+'ning'</script><img src=x>"


@pytest.fixture
def run():
    space = {
        "x": {"type": "integer", "min": 1, "max": 12},
        "noise": {"type": "double", "min": 1e-3, "max": 1, "scale": "log"},
        "kind": {"type": "categorical", "values": [HOSTILE, "=1+1"]},
    }
    run = Run("demo-1", Job(name=HOSTILE, search=search(max_trials=13, parameters=space)), "local", "succeeded", 0.0)
    for x in range(1, 13):
        point = {"x": x, "noise": 0.01 * (1 + x * 5 % 7), "kind": space["kind"]["values"][x % 2]}
        run.trials.append(Trial(x, point, "succeeded", x - 20.0, [(1, x - 21.0), (2, x - 20.0)], x, x + 1))
    run.trials.append(Trial(13, point, "failed", started=13, ended=14, reason=f"@{HOSTILE}"))
    Record().save(run, *run.trials)
    return run


def test_a_small_spend_is_not_shown_as_nothing(run):
    run.backend, run.hourly_usd = "vertex", 0.2
    assert "under $0.01 at list prices" in page.render(run, {})


def test_importance_and_the_edge_warning(run):
    assert analysis.importance(run)["x"] > 0.8
    assert [edge.warning.partition(" (")[0] for edge in edges.edges(run)] == [
        "The best x, 12, lies at the upper edge of its range"
    ]


def test_in_a_browser_the_page_is_whole_and_job_text_stays_text(cli, run, tmp_path):
    if not (browser := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    path = cli("report", "demo-1").stdout.strip()
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    quiet += ["--host-resolver-rules=MAP * ~NOTFOUND", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    line = [browser, "--headless", *quiet, f"--user-data-dir={tmp_path}/browser", "--dump-dom", f"file://{path}"]
    shown = subprocess.run(line, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<h1>&lt;script&gt;" in shown and "<title>running" not in shown
    assert shown.count("<svg") == 6 and "submit train --from-best demo-1" in shown and "upper edge" in shown
    assert "http" not in shown.replace("http-equiv", "")


def test_the_csv_holds_no_formula(cli, run):
    rows = list(csv.DictReader(cli("status", "demo-1", "--csv").stdout.splitlines()))
    assert (rows[0]["kind"], rows[0]["value"], rows[-1]["reason"][:2]) == ("'=1+1", "-19.0", "'@")


@pytest.mark.parametrize("values", [(1.7e308, -1.7e308), (1.79e308, 1.79e308), (5e-324, 0.0), (1.0, 1.0 + 2e-16)])
def test_values_at_the_ends_of_a_float_get_a_report(run, values):
    for trial in run.trials[:12]:
        trial.value, trial.state = values[trial.id % 2], "stopped" if trial.id % 3 == 0 else "succeeded"
        trial.measurements = list(enumerate([*values, trial.value]))
    drawn = re.findall(r'(?:cx|cy|y1|points)="([^"]*)"', page.render(run))
    numbers = [float(number) for text in drawn for number in re.split("[ ,]", text.strip())]
    assert numbers and all(0 <= number <= 440 for number in numbers)
