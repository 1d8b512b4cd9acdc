"""The simulator's speed and memory; and, given the folder of Zeus's traces, the two policies on fresh seeds."""

import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.common import SCRATCH, peak_bytes
from submitter.energy import study, synthetic, traces
from submitter.energy.simulator import Rules

FRESH_SEEDS = range(5001, 5201)  # frontier's constants were chosen on seeds 1001 to 1040
POLICIES = ("zeus", "frontier")


def write_groups(jobs: int) -> Path:
    random, names = np.random.default_rng(0), list(synthetic.workloads())
    with (path := SCRATCH / f"{jobs}.csv").open("w") as file:
        file.write("group,start_time,end_time,dataset,runtime_ratio\n")
        for group in range(jobs // 100):
            for start, ratio in zip(random.exponential(1000, 100).cumsum(), random.lognormal(0, 0.5, 100), strict=True):
                file.write(f"{group:x},{start:.0f},{start + 1000 * ratio:.0f},{names[group % 2]},{ratio:.3f}\n")
    return path


def compare(folder: Path) -> None:
    for gpu in traces.GPUS:
        workloads = traces.read_workloads(folder, gpu)
        zeus, ours = (study.simulate(workloads, Rules(policy), seeds=FRESH_SEEDS) for policy in POLICIES)
        theirs, mine = (sum(summary.regret for summary in result.values()) for result in (zeus, ours))
        gaps = [100 * (ours[name].energy_saving - zeus[name].energy_saving) for name in workloads]
        losses = [
            f"{n} {ours[n].regret:.2f} to {zeus[n].regret:.2f}" for n in workloads if ours[n].regret > zeus[n].regret
        ]
        print(
            f"{gpu}: regret {mine:.1f} to {theirs:.1f} = {mine / theirs:.2f}; "
            f"saving {min(gaps):+.1f} to {max(gaps):+.1f}; loses {losses}"
        )
        if (cluster := folder / "synthetic_groups.csv").exists():
            groups = traces.read_groups(cluster, workloads)
            zeus, ours = (study.simulate(workloads, Rules(policy), groups=groups) for policy in POLICIES)
            theirs, mine = (sum(summary.cost for summary in result.values()) for result in (zeus, ours))
            print(f"  groups: cost ratio {mine / theirs:.3f}; loses {[n for n in ours if ours[n].cost > zeus[n].cost]}")


def main() -> None:
    for policy in POLICIES:
        start = time.process_time()
        results = study.simulate(synthetic.workloads(), Rules(policy), seeds=range(200), processes=1)
        print(f"{policy}: {200 * sum(s.jobs for s in results.values()) / (time.process_time() - start):,.0f} jobs/s")
    for jobs in (300_000, 1_200_000):
        peak, seconds = peak_bytes(sys.executable, "-m", "submitter", "simulate", "--groups", write_groups(jobs))
        print(f"{jobs:,} jobs: {seconds:.1f} s, largest process {peak / 1e6:.0f} MB")
    if sys.argv[1:]:
        compare(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
