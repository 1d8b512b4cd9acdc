"""Other people's files, and gcloud as the judge of what a Vertex file means."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from google.cloud.aiplatform_v1 import types

from submitter import ConfigError, api
from submitter.backends.vertex.conversion import to_vertex
from submitter.formats import load
from tests.fakes.replies import as_dict
from tests.helpers import IMAGE, ROOT, SHARED, needs_shared

WORDS = (
    "YOUR STORAGE BUCKET,YOUR PROJECT NAME,YOUR GCR PATH,gcs_bucket,gs_folder,account_name,your_project,data_folder,"
    "your_image,your_image_cpu,PROJECT_ID,VPC_NETWORK_NAME,ARTIFACT_REPOSITORY,ARTIFACT_REGISTRY_ID,"
    "ARTIFACT_REGISTRY_NAME,SOMEWHERE,YOUR_BUCKET_NAME"
)
VARIABLES = dict.fromkeys(WORDS.split(","), "demo-name") | {
    "PROJECT_NUMBER": "123",
    "NFS_IP_ADDRESS": "127.0.0.1",
    "SOME_SERVICE_ACCOUNT": "trainer@demo-name.iam.gserviceaccount.com",
    "SOME_TENSORBOARD": "projects/123/locations/us-central1/tensorboards/1",
}
REFUSED = {
    "005": (30, "not a valid name"),
    "044": (1, "customCommands"),
    "057": (12, "needs parameters"),
    "065": (56, "cannot be read"),
    "090": (6, "value spec"),
} | {
    number: (line, "no faithful equivalent")
    for number, line in {"017": 5, "018": 19, "019": 6, "024": 5, "053": 6}.items()
}
FILES = sorted((SHARED / "configs").glob("0*"))

OUR_OWN = """
displayName: ours
labels: {team: a}
encryptionSpec: {kmsKeyName: projects/demo/locations/us-central1/keyRings/r/cryptoKeys/k}
maxTrialCount: 8
parallelTrialCount: 2
studySpec:
  metrics: [{metricId: loss, goal: MINIMIZE}]
  algorithm: RANDOM_SEARCH
  medianAutomatedStoppingSpec: {useElapsedDuration: true}
  parameters:
  - parameterId: optimizer
    categoricalValueSpec: {values: [adam, sgd]}
    conditionalParameterSpecs:
    - parentCategoricalValues: {values: [sgd]}
      parameterSpec: {parameterId: momentum, doubleValueSpec: {minValue: 0, maxValue: 0.9}}
  - {parameterId: depth, integerValueSpec: {minValue: 1, maxValue: 9}, scaleType: UNIT_LOG_SCALE}
trialJobSpec:
  enableWebAccess: true
  scheduling: {timeout: 600s, strategy: SPOT, restartJobOnWorkerRestart: true}
  workerPoolSpecs:
  - machineSpec: {machineType: n1-standard-4}
    replicaCount: 1
    diskSpec: {bootDiskType: pd-standard, bootDiskSizeGb: 200}
    containerSpec: {imageUri: example.test/a:1, command: [run], args: [--a], env: [{name: A, value: b}]}
  - {}
  - machineSpec: {machineType: n1-highcpu-16}
    replicaCount: 2
    containerSpec: {imageUri: example.test/b:1}
"""


@needs_shared
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_converts_or_names_the_line_and_cause(path, tmp_path):
    settings = {} if "mageUri" in path.read_text() else {"image": IMAGE}
    if path.name[:3] in REFUSED:
        line, cause = REFUSED[path.name[:3]]
        with pytest.raises(ConfigError) as caught:
            load.load(path, settings, VARIABLES, converting=True)
        assert any(problem.line == line and cause in str(problem) for problem in caught.value.problems)
        return
    job = load.load(path, settings, VARIABLES, converting=True).job
    body = to_vertex(job)[0]
    (types.HyperparameterTuningJob if job.search else types.CustomJob).from_json(json.dumps(body))
    (tmp_path / "native.json").write_text(json.dumps(job.to_native()))
    assert load.load(tmp_path / "native.json", converting=True).job == job


def sent_by_gcloud(path, tuning, folder):
    if not shutil.which("gcloud") or subprocess.run(["unshare", "-n", "ip", "link"], capture_output=True).returncode:
        pytest.skip("needs gcloud, iproute2 and the right to make a network namespace")
    verb = ["hp-tuning-jobs" if tuning else "custom-jobs", "create", "--display-name=ours", f"--config={path}"]
    script = [sys.executable, ROOT / "tests/fakes/gcloud_oracle.py", folder / "gcloud", *verb]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(["unshare", "-n", *script], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["body"]


@pytest.mark.parametrize(
    "number",
    ["ours", *(pytest.param(n, marks=needs_shared) for n in ("071", "073", "074", "076", "083", "088", "089"))],
)
def test_our_request_is_gclouds_apart_from_the_documented_additions(number, tmp_path):
    text = OUR_OWN if number == "ours" else next(path for path in FILES if path.name.startswith(number)).read_text()
    path = tmp_path / "ours.yaml"
    path.write_text(re.sub(r"\b[A-Z_]{6,}\b", lambda match: VARIABLES.get(match[0], match[0]), text))
    kind = types.HyperparameterTuningJob if (tuning := "studySpec" in text) else types.CustomJob
    theirs = as_dict(kind.from_json(json.dumps(sent_by_gcloud(path, tuning, tmp_path))))
    ours = as_dict(kind.from_json(json.dumps(api.render(api.load(path)))))

    spec = "trialJobSpec" if tuning else "jobSpec"
    theirs["labels"] = theirs.get("labels", {}) | {"submit-id": "<JOB>"}
    theirs[spec].setdefault("baseOutputDirectory", {"outputUriPrefix": "gs://<PROJECT>-submit-us-central1/jobs/<JOB>"})
    if tuning:
        theirs["studySpec"].setdefault("measurementSelectionType", "LAST_MEASUREMENT")
        theirs = {"maxTrialCount": 1, "parallelTrialCount": 1} | theirs
    assert ours == theirs
