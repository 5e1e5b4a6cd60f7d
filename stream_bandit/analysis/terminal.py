"""Reports as tables in a terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len

if TYPE_CHECKING:
    from stream_bandit.analysis.shapes import Report
    from stream_bandit.analysis.totals import Total


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def table(text_headers: Sequence[str], number_headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Text columns come first. Rich's tables would take ten seconds over a month of a thousand arms."""
    columns = []
    for index, cells in enumerate(zip([*text_headers, *number_headers], *rows, strict=True)):
        texts = list(map(printable, cells))
        widths = list(map(cell_len, texts))
        widest = max(widths)
        gaps = (" " * (widest - width) for width in widths)
        pairs = zip(texts, gaps, strict=True) if index < len(text_headers) else zip(gaps, texts, strict=True)
        columns.append(list(map("".join, pairs)))
    header, *lines = map("  ".join, zip(*columns, strict=True))
    return "\n".join([header, "-" * cell_len(header), *lines])


def report_as_text(report: Report) -> str:
    name = printable(report.experiment) + " (archived)" * report.archived
    converted = () if report.conversions is None else ("Conversions", "Worth")
    parts = [
        f"{name}: {counted(report.impressions, 'impression')}, {counted(report.clicks, 'click')}",
        table(
            ("Arm", "State"),
            ("Shown", "Clicks", *converted, "Raw", "Estimate", "95% range", "Best", "Share"),
            _arm_rows(report),
        ),
    ]
    if report.segments:
        parts.append(table(("Segment", "Leader"), ("Shown", "Clicks", "Best"), _segment_rows(report)))
    if report.features:
        effects = ((one.feature, f"{one.on_choice:.1%}", f"{one.on_reward:.1%}") for one in report.features)
        parts.append(table(("Feature",), ("Moves arms apart", "Moves all arms"), effects))
    return "\n\n".join([*parts, "\n".join(map(printable, _conclusions(report)))])


def _is_in_clicks(report: Report) -> bool:
    return report.reward == "click" and all(arm.value is None for arm in report.arms)


def _arm_rows(report: Report) -> Iterable[Sequence[str]]:
    # Importing shapes loads NumPy, which the commands that only print a table are spared.
    from stream_bandit.analysis.shapes import UNLEARNED

    style, verdicts = ".2%" if _is_in_clicks(report) else ".4g", report.verdict.by_arm()
    is_known = {arm.arm: arm.impressions > 0 and arm.state not in UNLEARNED for arm in report.arms}
    for arm in sorted(
        report.arms, key=lambda arm: (arm.state != "live", not is_known[arm.arm], -arm.p_best, -arm.mean)
    ):
        believed = (
            format(arm.mean, style),
            f"{arm.interval[0]:{style}}-{arm.interval[1]:{style}}",
            f"{arm.p_best:.0%}",
        )
        yield (
            arm.arm,
            ", ".join(filter(None, [verdicts.get(arm.arm), arm.state * (arm.state != "live")])) or "live",
            f"{arm.impressions:,}",
            f"{arm.clicks:,}",
            *([] if arm.conversions is None else [f"{arm.conversions:,}", f"{arm.conversion_value:,.2f}"]),
            "" if arm.rate is None else format(arm.rate, ".2%" if report.reward == "click" else ".4g"),
            *(believed if is_known[arm.arm] else [""] * len(believed)),
            "" if arm.state in UNLEARNED else f"{arm.share:.1%}",
        )


def _conclusions(report: Report) -> Iterable[str]:
    if report.earned is not None:
        yield f"Earned at the values of the time: {report.earned:,.2f}"
    if report.discounted_clicks:
        yield f"Discounted, as past what one unit may teach: {counted(report.discounted_clicks, 'click')}"
    gains = {"an even split": report.gain_over_even_split, "the holdout": report.gain_over_holdout}
    for alternative, gain in gains.items():
        if gain:
            low, high = gain.interval
            unit = (
                "in value"
                if not _is_in_clicks(report)
                else "click"
                if abs(round(gain.value)) == 1
                else "clicks"
            )
            yield f"Gain over {alternative}: {gain.value:+z,.0f} {unit} ({low:+z,.0f} to {high:+z,.0f})"
    if report.leader and report.leader != report.winner:
        yield f"Leader: {report.leader}"
    yield f"{'Winner:' if report.winner else 'No winner.'} {report.verdict.explanation}"
    for warning in report.warnings:
        yield f"Warning: {warning}"


def _segment_rows(report: Report) -> Iterable[Sequence[str]]:
    for segment in report.segments:
        leader = next((arm for arm in segment.arms if arm.arm == segment.leader), None)
        name, chance = (leader.arm, f"{leader.p_best:.0%}") if leader else ("", "")
        yield segment.segment, name, f"{segment.impressions:,}", f"{segment.clicks:,}", chance


def totals_as_text(totals: Sequence[Total], by_day: bool, zone: str = "UTC") -> str:
    marks = ["" if getattr(total, "exact", True) else "~" for total in totals]
    has_values = any(total.earned for total in totals)
    has_conversions = any(total.conversions for total in totals)
    rows = (
        (
            total.experiment,
            *([total.day] if total.day else []),
            total.arm,
            f"{mark}{total.impressions:,}",
            f"{mark}{total.clicks:,}",
            f"{mark}{total.reward:,.2f}".removesuffix(".00"),
            *[f"{mark}{total.earned:,.2f}"] * has_values,
            *[f"{mark}{total.conversions:,}", f"{mark}{total.conversion_value:,.2f}"] * has_conversions,
        )
        for total, mark in zip(totals, marks, strict=True)
    )
    headers = ("Experiment", f"Day ({zone})", "Arm") if by_day else ("Experiment", "Arm")
    optional = ["Earned"] * has_values + ["Conversions", "Worth"] * has_conversions
    return table(headers, ("Impressions", "Clicks", "Reward", *optional), rows)
