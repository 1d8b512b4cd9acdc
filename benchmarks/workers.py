"""Three local workers, each with its own third of the flights in a file, against one worker with all."""

import pyarrow.parquet

from benchmarks.common import SCRATCH, flights, submit_json, write
from submit_trainer.predict import SavedModel


def main() -> None:
    table = pyarrow.parquet.read_table(path := flights())
    (SCRATCH / "parts").mkdir()
    for part in range(3):
        pyarrow.parquet.write_table(table.take(list(range(part, len(table), 3))), SCRATCH / f"parts/{part}.parquet")
    for workers, data in ((0, path), (2, path), (2, SCRATCH / "parts")):
        config = write(
            "job.json",
            {"workers": workers, "args": [f"--data-input-path={data}", "--model-type=XGBoost", "--hpo-max-depth=8"]},
        )
        best = submit_json("train", "--config", config)[1]["best"]
        print(f"{workers + 1} worker(s) on {data.name}: accuracy {SavedModel(best['output']).metadata['score']:.4f}")


if __name__ == "__main__":
    main()
