"""What a command leaves unloaded, which is what makes it quick."""

import os
import subprocess
import sys

from tests.fakes.google import PROJECT
from tests.helpers import IMAGE

SERVICES = "google.cloud.aiplatform_v1.services."


def test_a_submit_loads_one_of_the_sdks_services(cli, idle):
    config = cli.config(image=IMAGE, project=PROJECT, vertex={"enableWebAccess": True})
    process = cli.start("train", "--config", config, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imports = process.communicate()[1]
    assert process.returncode == 0 and len(idle.vertex.jobs) == 1
    loaded = {line.partition(SERVICES)[2].split(".")[0] for line in imports.splitlines() if SERVICES in line}
    assert loaded == {"job_service"}


def test_the_rest_of_the_sdk_is_there_when_it_is_wanted():
    program = """
from submitter.cli import start_up
start_up.load_only_what_is_used_of_the_sdk()
from google.cloud.aiplatform_v1.types.custom_job import CustomJob
from google.cloud import aiplatform_v1
assert aiplatform_v1.CustomJob is aiplatform_v1.types.CustomJob is CustomJob
assert aiplatform_v1.ModelServiceClient and not hasattr(aiplatform_v1, "Nothing")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_local_job_needs_none_of_googles_packages(cli):
    cli.write("hidden/google.py", "")  # a plain module, so nothing can be imported from under it
    environment = os.environ | {"PYTHONPATH": str(cli.folder / "hidden")}
    process = cli.start("train", "--config", cli.write("job.json", {"command": ["true"]}), env=environment)
    assert "succeeded" in process.communicate()[0]
