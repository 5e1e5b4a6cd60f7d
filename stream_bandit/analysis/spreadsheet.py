"""Reports as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence

from msgspec.structs import astuple

from stream_bandit.analysis.shapes import Report
from stream_bandit.analysis.totals import Total
from stream_bandit.logfiles.formulas import as_text

_HEADER = "experiment,arm,state,impressions,clicks,reward,rate,mean,low,high,p_best,share,verdict,earned"
_HEADER += ",conversions,conversion_value,discounted_clicks"


def reports_as_csv(reports: Iterable[Report]) -> str:
    rows = []
    for report in reports:
        verdicts = report.verdict.by_arm()
        for arm in report.arms:
            counted = arm.impressions, arm.clicks, arm.reward, arm.rate
            believed = arm.mean, *arm.interval, arm.p_best, arm.share
            rows.append(
                (
                    report.experiment,
                    arm.arm,
                    arm.state,
                    *counted,
                    *believed,
                    verdicts.get(arm.arm),
                    *(arm.earned, arm.conversions, arm.conversion_value, arm.discounted_clicks),
                )
            )
    return _as_csv(_HEADER.split(","), rows)


def totals_as_csv(totals: Iterable[Total], kind: type[Total] = Total) -> str:
    return _as_csv(kind.__struct_fields__, map(astuple, totals))


def _as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    for row in rows:
        writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    return text.getvalue()
