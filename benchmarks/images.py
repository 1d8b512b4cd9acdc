"""Building and pushing after a one-line edit, against a build with no cache. Run it under .ci/engine."""

import shutil
import socket
import statistics
import subprocess
import time

from benchmarks.common import ROOT, SCRATCH, submit, write


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = write(
        "registry.yml",
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {SCRATCH}}}}}\nhttp: {{addr: '{address}'}}",
    )
    registry = subprocess.Popen(
        ["docker-registry", "serve", settings], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    project = shutil.copytree(ROOT / "job_configs/own-code", SCRATCH / "project")
    build, ratios = ("build", "--config", project / "job.yaml", "--push", "--set", f"repository={address}/team"), []
    try:
        for _ in range(2):
            cold = submit(*build, "--no-cache")[0]
            with (project / "trainer/task.py").open("a") as code:
                code.write(f"# {time.time()}\n")
            edit, (same, said) = submit(*build)[0], submit(*build)
            work = "Building" in said or "Pushing" in said
            print(
                f"no cache {cold:.1f} s, one-line edit {edit:.1f} s, unchanged {same:.1f} s (built or pushed: {work})"
            )
            ratios.append(cold / edit)
    finally:
        registry.kill()
    print(f"an edit is {statistics.median(ratios):.0f} times faster")


if __name__ == "__main__":
    main()
