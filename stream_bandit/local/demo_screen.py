"""What the demo shows in the terminal. All of it fits 80 columns and 24 lines."""

import shlex
import sys
from pathlib import Path

from rich import box
from rich.bar import Bar
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from stream_bandit.analysis.shapes import Report
from stream_bandit.analysis.terminal import printable
from stream_bandit.local.process import STREAM_BANDIT
from stream_bandit.local.visitors import CLICK_RATES, EXPERIMENT, VISITS_PER_SECOND, DemoTraffic, click_rate

_ARMS_SHOWN = 12


def own_command() -> str:
    """As it was started, since after `make demo` it is not on PATH."""
    return shlex.join(STREAM_BANDIT if sys.argv[0].endswith(".py") else sys.argv[:1])


def print_welcome(console: Console, url: str, env_file: Path) -> None:
    best = max(CLICK_RATES, key=click_rate)
    hints = {
        "Dashboard": f"{url}/",
        "Ask for an ad": f"""curl {url}/v1/decide -d '{{"experiment": "{EXPERIMENT}"}}'""",
        "Pause the best": f"""curl -X PATCH {url}/v1/experiments/{EXPERIMENT}/arms/{best} -d '{{"paused": true}}'""",
        "Add your own": f"export $(cat {shlex.quote(str(env_file))}); {own_command()} apply FILE",
    }
    console.print(
        f"{VISITS_PER_SECOND} simulated visitors a second each see one of {len(CLICK_RATES)} ads. "
        "The system does not know\nthe true click rates: it learns them from the clicks. Ctrl-C stops it.\n"
    )
    for name, line in hints.items():
        # The terminal wraps a long line by itself, so it can still be copied whole.
        console.print(Text.assemble((f"{name:<16}", "bold"), (line, "cyan")), soft_wrap=True)


def results(report: Report, visitors: DemoTraffic, elapsed: float, width: int) -> Group:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("Ad", no_wrap=True, max_width=24)
    for heading in ("True", "Learned", "Shown", "Clicks", "P(best)", "Traffic"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(width=max(0, min(30, width - 64)))
    shares = visitors.recent_shares()
    for arm in report.arms[:_ARMS_SHOWN]:
        share, is_live, leads = shares.get(arm.arm, 0.0), arm.state == "live", arm.p_best > 0.5
        table.add_row(
            printable(arm.arm),
            f"{click_rate(arm.arm):.1%}",
            f"{arm.mean:.1%}" if arm.impressions else "?",
            f"{arm.impressions:,}",
            f"{arm.clicks:,}",
            f"{arm.p_best:.0%}" if is_live else arm.state,
            f"{share:.0%}",
            Bar(1, 0, share, color="green" if leads else "blue"),
            style="bold green" if leads else None if is_live else "dim",
        )
    totals = f"{elapsed:.0f} s, {report.impressions:,} impressions, {report.clicks:,} clicks"
    return Group(
        "", Text.assemble((f"{EXPERIMENT}: ", "bold"), totals), table, "", *_remarks(report, visitors)
    )


def _remarks(report: Report, visitors: DemoTraffic) -> list[Text]:
    remarks = []
    if (gain := report.gain_over_even_split) and gain.interval[0] > 0:
        remarks.append(Text(f"About {gain.value:,.0f} more clicks than an even split would have got."))
    if report.winner:
        remarks.append(Text(printable(f"Winner: {report.winner}."), "bold green"))
    if visitors.problem:
        remarks.append(Text(printable(f"Visitors see no ad: {visitors.problem}"), "yellow"))
    return remarks
