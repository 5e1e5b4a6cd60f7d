"""Who gets a place, and that what route and join remember stays bounded."""

from types import SimpleNamespace

import numpy as np

from stream_bandit.consumer.admission import Admission
from stream_bandit.consumer.labelling import Labeller
from stream_bandit.counts.table import OTHER
from stream_bandit.events.columns import ImpressionColumns
from stream_bandit.events.digest import requests_of
from stream_bandit.events.shapes import Impression
from stream_bandit.join.labels import Label
from stream_bandit.settings import Settings
from stream_bandit.store.crowding import Quota
from stream_bandit.times import DAY, HOUR, MINUTE
from tests.analysis.traffic import MIDNIGHT, stored

QUOTA = Quota("banner", "g", "segments", 3)


def admitted(admission, names, at=0, quota=QUOTA):
    numbers = np.array([admission.number(quota, name) for name in names])
    placed = admission.admit(numbers, np.full(len(names), MIDNIGHT + at))
    return "".join(sorted({name for name, has_place in zip(names, placed, strict=True) if has_place}))


def test_free_places_go_to_the_busiest_and_equals_do_not_swap():
    admission = Admission()
    assert admitted(admission, "abbccdd") == "bcd"
    assert admitted(admission, "a") == ""
    assert admitted(admission, "abcd") == "bcd"
    assert admission.take_overflow() == (3, {QUOTA: MIDNIGHT})
    assert admission.take_overflow() == (0, {})


def test_a_burst_gets_in_whole_in_place_of_the_least_busy():
    admission = Admission()
    admitted(admission, "aaaabcccc")
    assert admitted(admission, "zzz") == "z"
    assert admitted(admission, "abcz") == "acz"


def test_an_idle_name_gives_way_however_busy_it_was():
    admission = Admission()
    admitted(admission, "abc" * 10_000)
    assert admitted(admission, "abz", at=59 * MINUTE) == "ab"
    assert admitted(admission, "z", at=61 * MINUTE) == "z"
    assert admitted(admission, "abcz", at=62 * MINUTE) == "abcz"


def test_a_backfill_displaces_nothing_that_is_live():
    admission = Admission()
    admitted(admission, "abc")
    assert admitted(admission, "z" * 10_000, at=-DAY) == ""


def test_places_and_standing_outlast_a_renumbering():
    admission, other = Admission(), QUOTA._replace(generation="h", limit=1)
    admitted(admission, "x", quota=QUOTA._replace(generation="ended"))
    admitted(admission, "q", quota=other)
    admitted(admission, "aaaaabbbcccccz")
    admitted(admission, "zzz")
    admission.keep_active({"g", "h"})
    assert admitted(admission, "r", quota=other) == ""
    assert admitted(admission, "y") == ""
    assert admitted(admission, "z") == "z"
    assert admitted(admission, "abc") == "ac"


def test_endless_names_leave_the_labels_bounded_and_the_busy_ones_apart():
    experiment = stored(segment_by=["user"])
    definitions = SimpleNamespace(current={"banner": experiment}, refresh=lambda: True)
    labeller, sizes = Labeller(Settings(), definitions), []
    for chunk in range(60):
        events = [
            Impression(n, "banner", "a", context={"user": f"{chunk}-{n}"}, eligible_digest=f"{chunk}-{n}")
            for n in range(1000)
        ]
        events += [Impression(0, "banner", "b", context={"user": "regular"}, placement="top")] * 5
        times = np.full(len(events), MIDNIGHT + chunk * HOUR // 100)
        labels = labeller.of_impressions(ImpressionColumns.of(events), requests_of(events), times, times)
        made_up, regular = (Label.decode(labeller.encoded[labels[at]]).cell for at in (999, -1))
        assert (regular.segment, regular.placement) == ("user=regular", "top")
        assert chunk < 2 or chunk > 50 or (made_up.segment, made_up.placement) == (OTHER, OTHER)
        sizes.append(len(labeller.encoded))
        labeller.renew()
    assert max(sizes[20:]) <= max(sizes[:20]) < 30_000
