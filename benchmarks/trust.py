"""Whether the score that a search from `submit init --data` reports holds on rows that it never saw."""

from pathlib import Path

import pandas

from benchmarks.common import ROOT, SCRATCH, submit, submit_json, write
from submit_trainer.predict import SavedModel

TABLES = ROOT.parent / "shared/data/tables"


def winner(table: pandas.DataFrame, name: str, label: str) -> tuple[float, SavedModel]:
    table.to_parquet(data := SCRATCH / f"{name}.parquet", index=False)
    submit("init", SCRATCH, "--data", data, "--label", label)
    short = ("--set", "search.max_trials=10", "--set", "search.max_time=null", "--set", "search.seed=1")
    best = submit_json("train", "--config", data.with_suffix(".yaml"), *short)[1]["best"]
    return best["value"], SavedModel(best["output"])


def forest(data: Path, label: str, *flags: str) -> tuple[float, SavedModel]:
    config = write("forest.json", {"args": [f"--data-input-path={data}", f"--label={label}", *flags]})
    best = submit_json("train", "--config", config)[1]["best"]
    return best["value"], SavedModel(best["output"])


def main() -> None:
    hotels, rate = pandas.read_parquet(TABLES / "hotel_rates.parquet"), "avg_price_per_room"
    for percent in (60, 70, 80, 90):
        cut, data = len(hotels) * percent // 100, SCRATCH / f"{percent}.parquet"
        results = {
            "init": winner(hotels[:cut], data.stem, rate),
            "a forest, at random": forest(data, rate),
            "a forest, on one period": forest(data, rate, "--split=time:arrival_date"),
        }
        for how, (told, model) in results.items():
            later = model.score(hotels[cut:])["rmse"]
            print(f"hotel_rates, first {percent}%, {how}: reported {told:.1f}, later {later:.1f}", flush=True)
    loans = pandas.read_parquet(TABLES / "lending_club.parquet").sample(frac=1, random_state=0)
    cut = len(loans) * 7 // 10
    (told, model), untouched = winner(loans[:cut], "loans", "Class"), loans[cut:]
    is_flagged, is_bad = pandas.Series(model.predict(untouched), untouched.index) == "bad", untouched.Class == "bad"
    print(
        f"lending_club: {model.metadata['measure']} reported {told:.3f}, untouched "
        f"{model.score(untouched)['average_precision']:.3f}, a constant guess {is_bad.mean():.3f}; "
        f"it flags {is_flagged.sum()} of {len(untouched)} loans, "
        f"with {(is_flagged & is_bad).sum()} of {is_bad.sum()} bad ones"
    )


if __name__ == "__main__":
    main()
