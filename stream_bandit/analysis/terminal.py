"""Reports as tables in a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from stream_bandit.analysis.report import Report
from stream_bandit.analysis.totals import Total


def plain_console() -> Console:
    """Reads no markup. Piped output is never cut to a width, which would lose digits."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000
    return console


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table_of(
    text_headers: Sequence[str], number_headers: Sequence[str], rows: Iterable[Sequence[str]]
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=0)
    for header in text_headers:
        table.add_column(header, overflow="fold")
    for header in number_headers:
        table.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row))
    return table


def print_report(console: Console, report: Report) -> None:
    is_rate = report.reward == "click" and all(arm.value is None for arm in report.arms)
    style = ".2%" if is_rate else ".4g"
    name = report.experiment + " (archived)" * report.archived
    console.print(
        printable(f"{name}: {report.impressions:,} impressions, {report.clicks:,} clicks"), style="bold"
    )
    states = dict.fromkeys(report.verdict.ruled_out, "ruled out") | {report.winner or "": "winner"}
    rows = (
        (
            arm.arm,
            states.get(arm.arm, arm.state),
            f"{arm.impressions:,}",
            f"{arm.clicks:,}",
            "" if arm.rate is None else format(arm.rate, ".2%" if report.reward == "click" else ".4g"),
            format(arm.mean, style),
            f"{arm.interval[0]:{style}}-{arm.interval[1]:{style}}",
            f"{arm.p_best:.0%}",
            f"{arm.share:.1%}",
        )
        for arm in sorted(report.arms, key=lambda arm: (arm.state != "live", -arm.p_best, -arm.mean))
    )
    numbers = ("Shown", "Clicks", "Raw", "Estimate", "95% range", "Best", "Share")
    console.print(table_of(("Arm", "State"), numbers, rows))
    if report.segments:
        console.print(table_of(("Segment", "Leader"), ("Shown", "Clicks", "Best"), _segment_rows(report)))
    if report.features:
        effects = ((one.feature, f"{one.on_choice:.1%}", f"{one.on_reward:.1%}") for one in report.features)
        console.print(table_of(("Feature",), ("Moves arms apart", "Moves all arms"), effects))

    unit = "clicks" if is_rate else "in value"
    gains = {"an even split": report.gain_over_even_split, "the holdout": report.gain_over_holdout}
    for alternative, gain in gains.items():
        if gain:
            low, high = gain.interval
            console.print(f"Gain over {alternative}: {gain.value:+,.0f} {unit} ({low:+,.0f} to {high:+,.0f})")
    console.print(printable(f"{'Winner:' if report.winner else 'No winner.'} {report.verdict.explanation}"))
    for warning in report.warnings:
        console.print(printable(f"Warning: {warning}"), style="yellow")


def _segment_rows(report: Report) -> Iterable[Sequence[str]]:
    for segment in report.segments:
        leader = max(segment.arms, key=lambda arm: arm.p_best, default=None)
        name, chance = (leader.arm, f"{leader.p_best:.0%}") if leader else ("", "")
        yield segment.segment, name, f"{segment.impressions:,}", f"{segment.clicks:,}", chance


def print_totals(console: Console, totals: Sequence[Total], by_day: bool) -> None:
    rows = (
        (
            total.experiment,
            *([total.day] if total.day else []),
            total.arm,
            f"{total.impressions:,}",
            f"{total.clicks:,}",
            f"{total.reward:,.2f}".removesuffix(".00"),
        )
        for total in totals
    )
    headers = ("Experiment", "Day (UTC)", "Arm") if by_day else ("Experiment", "Arm")
    console.print(table_of(headers, ("Impressions", "Clicks", "Reward"), rows))
