"""Reads the dated price table, and the user's own on top of it."""

import csv
import math
import os
from pathlib import Path

from submitter import places
from submitter.decoding import decode
from submitter.errors import InputError
from submitter.job import hardware
from submitter.job.cost import Price, Prices
from submitter.job.model import DEFAULT_REGION


def _read(path: Path) -> dict[tuple[str, str], Price]:
    try:
        lines = decode(path.read_bytes()).splitlines()
    except OSError as error:
        raise InputError(f"cannot read the price table {path}: {error.strerror}.") from error
    start = next((n for n, line in enumerate(lines) if "usd" in line.lower() and "name" in line.lower()), None)
    if start is None:
        raise InputError(f"{path} needs a header with the columns name and usd; region and as_of are optional.")
    rows = csv.reader(lines[start:], delimiter=max(",;\t|", key=lines[start].count), skipinitialspace=True)
    header = [name.strip().lower().replace(" ", "_") for name in next(rows)]
    prices = {}
    for cells in rows:
        row = dict(zip(header, map(str.strip, cells), strict=False))
        if not any(row.values()):
            continue
        try:
            usd = float(row["usd"].lstrip("$").replace(",", "."))
            name = row["name"]
        except (KeyError, ValueError):
            usd, name = math.nan, ""
        if not 0 <= usd < math.inf or any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(f"{path}, line {start + rows.line_num}: needs a name, and a number under usd.")
        gpu = hardware.accelerator_name(name)
        key = (gpu if gpu in hardware.GPUS else name.lower(), (row.get("region") or DEFAULT_REGION).lower())
        prices[key] = Price(
            usd, row.get("as_of") or "your table", row.get("includes_gpus", "").lower() in ("yes", "true")
        )
    return prices


def load() -> Prices:
    prices = _read(Path(__file__).with_name("prices.csv"))
    own = places.home() / "prices.csv"
    if chosen := os.environ.get("SUBMIT_PRICES"):
        return prices | _read(Path(chosen))
    return prices | _read(own) if own.exists() else prices
