"""The trainer's peak memory against the float32 size of its data, less a fixed base and the model.

Also the peak of predicting, and the time that a wide table takes.
"""

import sys

import numpy
import pyarrow
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet

from benchmarks.common import SCRATCH, peak_bytes, timed

WRITERS = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table, "orc": pyarrow.orc.write_table}
SIZES = (10_000, 300_000, 3_000_000)
COLUMNS = 14
PREDICTED_ROWS = 5_000_000
WIDTHS = (1000, 5000)


def write_tables() -> None:
    from submit_trainer.tables.dataset import AIRLINE_SAMPLE

    flights = pyarrow.concat_tables([pyarrow.parquet.read_table(AIRLINE_SAMPLE)] * 84)
    for kind, write in WRITERS.items():
        for rows in (*SIZES, PREDICTED_ROWS):
            write(flights.slice(0, rows), f"{sys.argv[1]}/{rows}.{kind}")
        for width in WIDTHS:
            cells = numpy.random.default_rng(0).normal(size=(width, 300)).round(4)
            wide = {"ArrDelayBinary": cells[0] > 0} | {f"gene {n}": column for n, column in enumerate(cells)}
            write(pyarrow.table(wide), f"{sys.argv[1]}/wide-{width}.{kind}")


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
        table = f"{SCRATCH}/{PREDICTED_ROWS}.{kind}"
        for more in ([], ["--score"]):
            peak, seconds = peak_bytes(sys.executable, "-m", "submit_trainer.predict", SCRATCH / "model", table, *more)
            doing = "scoring" if more else "predicting"
            print(f"  {doing} {PREDICTED_ROWS:,} rows: {peak / 1e6:.0f} MB, {seconds:.0f} s")
        for width in WIDTHS:
            flags = (f"--data-input-path={SCRATCH}/wide-{width}.{kind}", "--hpo-num-est=6")
            print(f"  300 rows by {width:,} columns: {timed(sys.executable, '-m', 'submit_trainer', *flags)[0]:.1f} s")


if __name__ == "__main__":
    write_tables() if sys.argv[1:] else main()
