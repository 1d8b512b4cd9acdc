import fcntl
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from submit_trainer.runtime import gpus, storage
from submitter import clock
from tests.fakes.nvml import FakeNvml
from tests.helpers import EXAMPLES, Cli, until

SITE = Path(__file__).parent / "fakes/site"
site = runpy.run_path(str(SITE / "sitecustomize.py"))
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts a background job with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpus.handles():
        pytest.skip("there is no NVIDIA GPU here")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """A home of its own, no Google settings, and a failure for any connection off loopback."""
    for name in list(os.environ):
        if name.startswith(("GOOGLE_", "CLOUDSDK_", "AIP_", "CLOUD_ML_", "SUBMIT_")) and name != "SUBMIT_BASE_IMAGE":
            monkeypatch.delenv(name)
    report = tmp_path / "network-report"
    monkeypatch.setenv("TEST_NETWORK_REPORT", str(report))
    monkeypatch.setenv("PYTHONPATH", str(SITE))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SUBMIT_HOME", str(tmp_path / "a home, é"))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "gcloud"))
    monkeypatch.setenv("CLOUD_ML_HP_METRIC_FILE", str(tmp_path / "hypertune/output.metrics"))
    # A closed port: a test that forgets the fake must not look for credentials.
    monkeypatch.setenv("SUBMIT_API_ENDPOINT", "http://127.0.0.1:9")
    storage.client.cache_clear()
    yield
    assert not report.exists(), f"connections off loopback: {report.read_text()}"


@pytest.fixture
def cli(tmp_path):
    (tmp_path / "my work").mkdir()
    runner = Cli(tmp_path / "my work")
    yield runner
    for process in runner.started:
        process.kill()
        process.wait()


@pytest.fixture
def speed_up(monkeypatch):
    """Makes waits on Google pass quickly, here and in every process that the test starts."""

    def apply(speed):
        monkeypatch.setenv("TEST_CLOCK", setting := f"{time.time()},{speed}")
        now, sleep = site["fast_clock"](setting)
        monkeypatch.setattr(clock, "now", now)
        monkeypatch.setattr(clock, "sleep", sleep)

    return apply


@pytest.fixture
def google(tmp_path, monkeypatch, speed_up):
    from tests.fakes.google import FakeGoogle

    speed_up(40)
    fake = FakeGoogle(tmp_path)
    fake.add_bucket()
    monkeypatch.setenv("SUBMIT_API_ENDPOINT", fake.url)
    yield fake
    fake.close()
    assert not any(authorization for *_, authorization in fake.requests)


@pytest.fixture
def stepped_clock(google, monkeypatch):
    """Time that moves only when the code under test sleeps."""
    moment = [float(int(time.time()))]  # whole, so that no test hangs on how a timestamp is rounded
    monkeypatch.setattr(clock, "now", lambda: moment[0])
    monkeypatch.setattr(clock, "sleep", lambda seconds: moment.__setitem__(0, moment[0] + max(0, seconds)))
    monkeypatch.setattr("submitter.history.bucket_lease.BucketLease._keep_renewing", lambda lease: None)  # it sleeps


@pytest.fixture
def idle(google, stepped_clock):
    """Jobs are created and never run."""
    google.vertex.runs_jobs = False
    return google


@pytest.fixture
def no_docker(monkeypatch):
    """Call it to take the engine away from the product. The fake keeps its own."""
    return lambda: monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")


@pytest.fixture
def nvml(monkeypatch):
    fake = FakeNvml()
    monkeypatch.setitem(sys.modules, "pynvml", fake)
    monkeypatch.setattr(gpus, "attached", lambda *_: True)
    return fake


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def engine(tmp_path, tmp_path_factory, monkeypatch):
    import docker

    try:
        client = docker.from_env()
        client.ping()
    except docker.errors.DockerException:
        _unavailable("no Docker engine answers; .ci/engine starts one")
    monkeypatch.setenv("DOCKER_HOST", os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    # Two first builds at once leave rival copies of each layer, and a later build may miss the cache.
    with (tmp_path_factory.getbasetemp().parent / "first-build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        Cli(tmp_path)("build", "--config", EXAMPLES / "own-code/job.yaml")
    return client


@pytest.fixture
def start_registry(engine, tmp_path):
    if not shutil.which("docker-registry"):
        _unavailable("Debian's docker-registry is not installed")
    processes = []

    def start(*, password=False):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        folder = tmp_path / f"registry-{port}"
        folder.mkdir()
        (folder / "users").touch()
        auth = f"auth: {{htpasswd: {{realm: test, path: {folder}/users}}}}" if password else ""
        settings = (
            f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
        )
        (folder / "config.yml").write_text(settings + auth)
        log = (folder / "log").open("w")
        processes.append(subprocess.Popen(["docker-registry", "serve", folder / "config.yml"], stdout=log, stderr=log))
        log.close()
        until(lambda: "listening on" in (folder / "log").read_text())
        return f"127.0.0.1:{port}/team"

    yield start
    for process in processes:
        process.kill()
        process.wait()
