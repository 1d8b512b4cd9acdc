"""The placements that a job with a `fallback` has been in, as `status` shows them."""

from dataclasses import asdict
from typing import Any

from submitter.job.state import Run


def as_json(run: Run) -> list[dict[str, Any]]:
    """One for each placement that it has tried, the present one last."""
    tried = [
        asdict(run.places[move.place].placement)
        | {"hourly_usd": run.hourly_usd_in(move.place), "given_up": move.reason}
        for move in run.moves
    ]
    present = run.placement and asdict(run.placement) | {"hourly_usd": run.hourly_usd, "given_up": None}
    return [*tried, present] if present else tried


def lines(run: Run) -> list[str]:
    if not run.moves or run.placement is None:
        return []
    tried = [f"{run.places[move.place].placement.describe()}, given up: {move.reason}" for move in run.moves]
    return ["Attempts:", *(f"  {n}. {text}" for n, text in enumerate([*tried, run.placement.describe()], 1))]
