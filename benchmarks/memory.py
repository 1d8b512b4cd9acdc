"""The trainer's peak memory against the float32 size of its data, less a fixed base and the model."""

import sys

import pyarrow
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet

from benchmarks.common import SCRATCH, peak_bytes, timed

WRITERS = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table, "orc": pyarrow.orc.write_table}
SIZES = (10_000, 300_000, 3_000_000)
COLUMNS = 14


def write_tables() -> None:
    from submit_trainer.tables.dataset import AIRLINE_SAMPLE

    flights = pyarrow.concat_tables([pyarrow.parquet.read_table(AIRLINE_SAMPLE)] * 50)
    for kind, write in WRITERS.items():
        for rows in SIZES:
            write(flights.slice(0, rows), f"{sys.argv[1]}/{rows}.{kind}")


def main() -> None:
    timed(sys.executable, "-m", "benchmarks.memory", SCRATCH)  # apart, since a child's peak starts at its parent's
    for kind in WRITERS:
        peaks = {}
        for rows in SIZES:
            flags = (f"--data-input-path={SCRATCH}/{rows}.{kind}", f"--job-dir={SCRATCH}/model", "--hpo-num-est=6")
            peak = peak_bytes(sys.executable, "-m", "submit_trainer", *flags)[0]
            peaks[rows] = peak - (SCRATCH / "model/model.ubj").stat().st_size
        base = peaks.pop(SIZES[0])
        ratios = [
            f"{rows:,} rows {peak / 1e6:.0f} MB = base + {(peak - base) / (4 * COLUMNS * rows):.1f} x"
            for rows, peak in peaks.items()
        ]
        print(f"{kind}: base {base / 1e6:.0f} MB; {'; '.join(ratios)}")


if __name__ == "__main__":
    write_tables() if sys.argv[1:] else main()
