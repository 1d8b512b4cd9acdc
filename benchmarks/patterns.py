"""A program that prints 100 MB, with three patterns set and with none."""

import statistics
import subprocess
import sys
import time

import psutil

from benchmarks.common import write

PROGRAM = """
import sys
width, every = map(int, sys.argv[1:])
for start in range(0, 10**8 // width, 1000):
    lines = (
        f"step {n} loss={1 / (n + 1):.6f} accuracy={n % 997 / 997:.4f} f1={n % 89 / 89:.4f}" if n % every == 0
        else f"INFO loading batch {n} of the data"
        for n in range(start, start + 1000)
    )
    sys.stdout.write("".join(line.ljust(width - 1) + "\\n" for line in lines))
"""
METRICS = {
    "loss": {"pattern": r"step (?P<step>\d+) loss=(?P<value>[0-9.]+)"},
    "accuracy": {"pattern": r"accuracy=([0-9.]+)"},
    "f1": {"pattern": r"f1=(\S+)"},
}
CASES = {
    "lines of 100 bytes, one in 1,000 with metrics": (100, 1000),
    "lines of 100 bytes, all with metrics": (100, 1),
    "lines of 1,000 bytes, all with metrics": (1000, 1),
}
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 3


def measure(config: object) -> tuple[float, int]:
    """Seconds, and the most memory that submit, the wrapper and the program held together."""
    start, peak = time.perf_counter(), 0
    line = [sys.executable, "-m", "submitter", "train", "--config", str(config)]
    with psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            except psutil.Error:
                continue
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{config} failed")
    return time.perf_counter() - start, peak


def main() -> None:
    for name, args in CASES.items():
        job = {"command": [sys.executable, str(write("program.py", PROGRAM))], "args": list(args)}
        plain, matched = write("plain.json", job), write("matched.json", job | {"metrics": METRICS})
        pairs = [(measure(plain), measure(matched)) for _ in range(ROUNDS)]
        ratio = statistics.median(with_them[0] / without[0] for without, with_them in pairs)
        seconds = statistics.median(without[0] for without, _ in pairs)
        memory = [max(pair[side][1] for pair in pairs) / 2**20 for side in (0, 1)]
        print(f"{name}: {ratio:.2f} times {seconds:.1f} s; {memory[1]:.0f} MiB against {memory[0]:.0f}", flush=True)


if __name__ == "__main__":
    main()
