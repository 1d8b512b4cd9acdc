import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from submitter.cli import options, terminal
from submitter.errors import InputError

if TYPE_CHECKING:
    from submitter.energy.study import Summary


def _as_json(summary: "Summary") -> dict[str, Any]:
    return vars(summary) | {"default": summary.default._asdict(), "oracle": summary.oracle._asdict()}


def _show(summaries: "dict[str, Summary]") -> None:
    rows = [
        [
            name,
            s.jobs,
            *(
                f"{x:.2f}"
                for x in (
                    s.energy_over_default,
                    s.time_over_default,
                    s.cost_over_default,
                    s.cost_over_oracle,
                    s.regret,
                )
            ),
            f"{s.energy_saving:.1%}",
        ]
        for name, s in summaries.items()
    ]
    terminal.table(["workload", "jobs", "energy", "time", "cost", "x oracle", "regret", "saving"], rows)
    terminal.say("Energy, time and cost are multiples of the default's. Regret is in optimal jobs.\n")
    if all(summary.regret_curve for summary in summaries.values()):
        plots = [[name, terminal.sparkline(s.regret_curve, max(s.regret_curve))] for name, s in summaries.items()]
        terminal.table(["workload", "regret so far, run by run (flat is optimal)"], plots)
    else:
        bars = [[name, "█" * min(56, round(40 * s.cost_over_default))] for name, s in summaries.items()]
        terminal.table(["workload", "total cost"], [["the default", "█" * 40], *bars])


def command(
    traces: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Zeus's summary_*.csv files. Default: a synthetic trace."),
    ] = None,
    gpu: Annotated[
        Literal["a40", "v100", "p100", "rtx6000"],
        typer.Option(case_sensitive=False, help="Whose power file to use."),
    ] = "v100",
    policy: Annotated[str, typer.Option(metavar="NAME", help="frontier, zeus or default.")] = "frontier",
    eta: Annotated[float, typer.Option(metavar="X", help="0 weighs time alone, 1 energy alone.")] = 0.5,
    beta: Annotated[float, typer.Option(metavar="X", help="Cut an attempt off at this times the best cost.")] = 2.0,
    window: Annotated[
        int, typer.Option(min=0, metavar="N", help="Learn from each size's latest N runs; 0 is all.")
    ] = 0,
    seeds: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="Average over seeds 1 to N.")] = 10,
    groups: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Replay this cluster trace (.csv or .csv.xz).")
    ] = None,
    history: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every attempt here, as CSV.")] = None,
    json: options.Json = False,
) -> None:
    """Replay recurring jobs under a batch-size policy."""
    from submitter.cli.watcher import watching
    from submitter.energy import policies, simulator, study, synthetic
    from submitter.energy import traces as reader

    if policy not in policies.POLICIES:
        raise InputError(f"--policy is one of {', '.join(policies.POLICIES)}, not {policy!r}.")
    if not 0 <= eta <= 1 or not beta >= 1:
        raise InputError("--eta must be from 0 to 1, and --beta at least 1.")
    workloads = reader.read_workloads(traces, gpu) if traces else synthetic.workloads()
    cluster = reader.read_groups(groups, workloads) if groups else None
    source = f"{traces}, {gpu}" if traces else "a synthetic trace, which describes no real GPU"
    with (
        watching() as watcher,
        history.open("w", newline="") if history else contextlib.nullcontext() as file,
    ):

        def progress(done: int, total: int) -> None:
            watcher.step("Replays", done, total, f"{done} of {total}")

        rules = simulator.Rules(policy, eta, beta, window)
        summaries = study.simulate(
            workloads, rules, seeds=range(1, seeds + 1), groups=cluster, history=file, on_progress=progress
        )
    if json:
        setting = {
            "policy": policy,
            "gpu": gpu if traces else None,
            "synthetic": traces is None,
            "eta": eta,
            "beta": beta,
        }
        terminal.say_json(
            setting
            | {
                "seeds": None if groups else seeds,
                "workloads": {n: _as_json(s) for n, s in summaries.items()},
            }
        )
    else:
        terminal.say(
            f"Policy {policy} on {source}; " + (f"groups from {groups.name}" if groups else f"mean of {seeds} seed(s)")
        )
        _show(summaries)
