"""How a packed job uses its machines: the pause between trials, a thousand trials, and 32 machines."""

import itertools
import statistics
import sys
import time
from collections import defaultdict

from benchmarks.cloud import PLACE, fake_google
from benchmarks.common import submit_json, write
from tests.fakes.google import FakeGoogle

# It notes its own first and last moments, so that the pause includes all of ours: the wrapper too.
PROGRAM = """began=$(date +%s.%N)
sleep "$1"
echo '{"score": "'${2#*=}'", "global_step": "1"}' > "$CLOUD_ML_HP_METRIC_FILE"
echo "$FAKE_MACHINE $began $(date +%s.%N)" >> "$TIMES"
"""
Spans = dict[str, list[tuple[float, float]]]  # by machine


def _peak_megabytes(pid: int) -> float:
    with open(f"/proc/{pid}/status") as file:
        return next((int(line.split()[1]) * 1024 / 1e6 for line in file if line.startswith("VmHWM")), 0.0)


def run(google: FakeGoogle, trials: int, machines: int, seconds: float) -> tuple[Spans, dict[str, float]]:
    """When each trial ran, and the peak memory of each of our processes on the first machine."""
    times, space = write("times", ""), {name: {"type": "double", "min": 0, "max": 1} for name in "abcd"}
    search = {"metric": "score", "max_trials": trials, "parallel_trials": machines, "parameters": space}
    command = ["submit-wrapper", "sh", str(write("trial.sh", PROGRAM)), str(seconds)]
    keys = {"command": command, "env": {"TIMES": str(times)}, "search": search | {"engine": "packed"}}
    submit_json("train", "--config", write("job.json", PLACE | keys))
    job, peaks = google.vertex.only_job, defaultdict(float)
    while not job.ended:
        for role in ("primary", "worker", "keeper") if job.machines else ():
            for process in job.machines["workerpool0-0"].processes(f"packed.{role}"):
                try:
                    peaks[role] = max(peaks[role], _peak_megabytes(process.pid))
                except OSError:
                    continue
        time.sleep(5)
    spans: Spans = defaultdict(list)
    for machine, began, ended in map(str.split, times.read_text().splitlines()):
        spans[machine].append((float(began), float(ended)))
    assert job.status["state"] == "JOB_STATE_SUCCEEDED" and sum(map(len, spans.values())) == trials
    return spans, peaks


def pauses(spans: Spans) -> str:
    found = [after[0] - before[1] for each in spans.values() for before, after in itertools.pairwise(each)]
    median, most = statistics.median(found), statistics.quantiles(found, n=20)[-1]
    return f"pause between trials: median {median:.2f} s, 95% under {most:.2f} s, longest {max(found):.2f} s"


def thousand() -> None:
    with fake_google() as google:
        spans, peaks = run(google, 1000, 1, 0)
        print(f"1,000 trials: {pauses(spans)}; peak MB: { ({role: round(peak) for role, peak in peaks.items()}) }")
        google.requests.clear()
        seconds, job = submit_json("status", google.vertex.only_job.name)
        print(f"status of {len(job['trials'])} trials: {len(google.requests)} requests in {seconds:.1f} s")


def slow_storage() -> None:
    with fake_google() as google:
        google.chaos = lambda method, path: time.sleep(0.08) if "/storage/" in path else None
        print(f"with 80 ms added to each request to Storage: {pauses(run(google, 60, 1, 0.5)[0])}")


def many_machines() -> None:
    with fake_google() as google:
        spans, _ = run(google, 256, 32, 30)
        (rent,) = google.vertex.machines.ledger
    busy = sum(ended - began for each in spans.values() for began, ended in each)
    joined = sum(rent.ended - each[0][0] for each in spans.values())
    print(f"{len(spans)} machines: {pauses(spans)}")
    print(f"  busy {busy / joined:.1%} from each one's first trial to the job's end,", end=" ")
    print(f"and {busy / (32 * (rent.ended - rent.began)):.1%} with the start of all 32 on this machine's cores")


def main() -> None:
    for part in (thousand, slow_storage, many_machines):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
            sys.stdout.flush()


if __name__ == "__main__":
    main()
