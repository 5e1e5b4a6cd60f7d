"""An experiment's results as CSV: what `report --csv` prints."""

from stream_bandit.analysis.reading import find_experiment, read_report
from stream_bandit.analysis.spreadsheet import reports_as_csv, totals_as_csv
from stream_bandit.analysis.totals import totals_of
from stream_bandit.store.connection import Store
from stream_bandit.store.counts import read_with_retired


def read_csv(store: Store, name: str, by_day: bool) -> str:
    if not by_day:
        return reports_as_csv([read_report(store, name)])
    [(counts, retired)] = read_with_retired(store, [find_experiment(store, name)], "daily")
    return totals_as_csv(totals_of(name, counts, None, True, retired))
