"""Dense on Fashion-MNIST (Debian's dataset-fashion-mnist): three profiles, then 15 runs of a recurring job."""

import statistics

from benchmarks.common import FASHION_MNIST, ROOT, submit_json, write

DATA = f"inputs.data-input-path={FASHION_MNIST}"


def nightly(*settings: str) -> tuple[float, list[int]]:
    words = [word for setting in (DATA, *settings) for word in ("--set", setting)]
    trials = submit_json("train", "--config", ROOT / "job_configs/recurring.yaml", *words)[1]["trials"]
    return sum(trial["seconds"] for trial in trials), [trial["parameters"]["hpo-batch-size"] for trial in trials]


def main() -> None:
    for layers, units in ((1, 128), (2, 1024), (4, 2048)):
        job = {"args": [f"--hpo-layers={layers}", f"--hpo-units={units}", "--epochs=99"], "image": "tensorflow"}
        seen = submit_json("profile", "--config", write("job.json", job), "--set", DATA, "--seconds", 10)[1]
        figures = f"CPU {seen['cpu_percent']}% {seen['per_core']}, {seen['peak_memory_bytes'] / 2**20:.0f} MiB"
        print(
            f"{layers}x{units}: {figures}, {1000 * seen['seconds_per_step']:.1f} ms a step, {seen['verdict']}",
            flush=True,
        )
    learning, usual = [], []
    for run in range(15):
        learning.append(nightly())
        usual += [nightly("name=usual", "recurring.policy=default")[0]] if run >= 12 else []
    print("runs:", ", ".join(f"{seconds:.1f} s {sizes}" for seconds, sizes in learning))
    print(
        f"last three: "
        f"{statistics.median(s for s, _ in learning[-3:]):.1f} s, default size {statistics.median(usual):.1f} s"
    )


if __name__ == "__main__":
    main()
