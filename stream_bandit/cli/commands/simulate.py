"""`stream-bandit simulate`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bandit.cli.options import AsJson
from stream_bandit.errors import InvalidInput

if TYPE_CHECKING:
    from stream_bandit.simulation.runs import RegretSummary

app = typer.Typer()

_SCENARIO_HELP = (
    "A YAML file, or one of steady, slow, drift, daily, many, churn, targeting, outage, swap, segments, "
    "irrelevant-segments, steady-10k, steady-100k, steady-1m, steady-10m, steady-100m, "
    "premium, network, untargeted, bids, slates, predictions, useless-predictions, "
    "context-linear, context-non-linear, context-irrelevant, context-two-modes, context-change, "
    "context-premium, context-untargeted."
)


@app.command()
def simulate(
    scenario: Annotated[str, typer.Argument(help=_SCENARIO_HELP)],
    runs: Annotated[
        int | None,
        typer.Option(
            min=1, max=100_000, help="Worlds to play.", show_default="40, or 5 where each request differs"
        ),
    ] = None,
    as_json: AsJson = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw regret over time.")] = None,
    policy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this policy; may be repeated.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")] = 0,
    processes: Annotated[
        int | None, typer.Option(min=1, help="Runs at a time.", show_default="one for each core")
    ] = None,
) -> None:
    """Compare policies by the clicks that they lose. Needs no servers."""
    from rich.console import Console
    from rich.progress import track

    from stream_bandit.simulation.chart import Chart
    from stream_bandit.simulation.plans import plan_for
    from stream_bandit.simulation.runs import run_many, summarise

    plan = plan_for(scenario)
    policies, runs = list(dict.fromkeys(policy or plan.policies)), runs or plan.runs
    if unknown := set(policies) - set(plan.allowed):
        raise InvalidInput(f"--policy: {min(unknown)!r} is not one of {', '.join(plan.allowed)}")
    playing = run_many(plan.scenario, policies, runs, seed, processes or os.cpu_count() or 1)
    chart = Chart(plot) if plot else None
    console = Console(stderr=True)
    played = list(
        track(playing, "Simulating", runs, console=console, transient=True, disable=not console.is_terminal)
    )

    by_policy = {name: [each[name] for each in played] for name in policies}
    summaries = {name: summarise([run.regret for run in its_runs]) for name, its_runs in by_policy.items()}
    if as_json:
        results = {name: summary._asdict() for name, summary in summaries.items()}
        print(json.dumps({"scenario": scenario, "runs": runs, "seed": seed, "policies": results}))
    else:
        _print_table(summaries, runs)
    if chart:
        chart.draw(f"{scenario}, {runs} runs", by_policy)


def _print_table(summaries: dict[str, RegretSummary], runs: int) -> None:
    from stream_bandit.analysis.terminal import counted, table

    textbook = summaries["textbook"].regret if "textbook" in summaries else 0
    rows = [
        (
            name,
            f"{regret:.2%}",
            "" if error is None else f"{error:.2%}",
            f"{p95:.2%}",
            f"{worst:.2%}",
            f"{regret / textbook:.2f}" if textbook else "",
        )
        for name, (regret, error, p95, worst) in summaries.items()
    ]
    print(
        table(
            ["Policy"],
            ["Clicks lost", "Standard error", "95th percentile", "Worst run", "Of textbook's"],
            rows,
        )
    )
    print(f"Mean of {counted(runs, 'run')}")
