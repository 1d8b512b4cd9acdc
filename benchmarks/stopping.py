"""Machine time and best metric of a boosting search, with early stopping and without."""

import statistics

from benchmarks.common import ROOT, submit_json

SEEDS = range(1, 6)


def main() -> None:
    ratios, gaps = [], []
    for seed in SEEDS:
        results = []
        for stopping in ("false", "true"):
            settings = ("--set", f"search.seed={seed}", "--set", f"search.early_stopping={stopping}")
            job = submit_json("train", "--config", ROOT / "job_configs/v100.yaml", *settings)[1]
            results.append((sum(trial["seconds"] for trial in job["trials"]), job["best"]["value"]))
        (full, full_best), (stopped, best) = results
        print(f"seed {seed}: full {full:.0f} s, {full_best:.4f}; stopped {stopped:.0f} s, {best:.4f}", flush=True)
        ratios.append(stopped / full)
        gaps.append(best - full_best)
    print(f"median: time ratio {statistics.median(ratios):.2f}, accuracy {statistics.median(gaps):+.4f}")


if __name__ == "__main__":
    main()
