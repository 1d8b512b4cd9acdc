"""What the loop adds to each instant trial, and its memory over 1,000 of them."""

import sys

from benchmarks.common import SCRATCH, peak_bytes, timed, write

PROGRAM = """echo '{"score": "'${1#*=}'", "global_step": "1"}' > "${CLOUD_ML_HP_METRIC_FILE:-/dev/null}"\n"""


def main() -> None:
    script = write("trial.sh", PROGRAM)
    start = sum(timed("sh", script, "--a=1")[0] for _ in range(100)) / 100
    for trials in (100, 1000):
        space = {name: {"type": "double", "min": 0, "max": 1} for name in "abcd"}
        search = {"metric": "score", "max_trials": trials, "parameters": space, "early_stopping": True}
        config = write("job.json", {"command": ["sh", str(script)], "source": str(SCRATCH), "search": search})
        peak, seconds = peak_bytes(sys.executable, "-m", "submitter", "train", "--config", config)
        print(
            f"{trials} trials: {1000 * (seconds / trials - start):.0f} ms a trial beyond process start, "
            f"peak {peak / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    main()
