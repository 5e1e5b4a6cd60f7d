from collections import Counter

import numpy as np
import pytest

from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.catalog import Catalog
from stream_bandit.decisions.requests import NoUsableArm
from stream_bandit.errors import InvalidInput
from stream_bandit.times import SECOND, format_time
from tests.decisions.given import NOW, chooser_for, posterior_after, stored_experiment

A_LEADS = {"a": 200, "b": 20, "c": 22, "d": 1}


def served(chooser, now=NOW, count=2000, **ask):
    return Counter(one.arm for one in chooser.decide(now, count=count, **ask))


def test_the_best_arm_is_never_chosen_when_it_is_not_eligible():
    decisions = chooser_for(A_LEADS).decide(NOW, ["b", "c", "d"], count=20_000)
    propensities = {one.arm: one.propensity for one in decisions}
    assert sum(propensities.values()) == pytest.approx(1)
    assert propensities.keys() == {"b", "c", "d"}
    # Renormalised shares would give each of these a third.
    assert propensities["d"] == pytest.approx(0.01 / 3, abs=0.002)


@pytest.mark.parametrize(
    "fields", [{"arms": ["a", {"name": "d", "min_share": 0.1}]}, {"holdout": {"arm": "d", "share": 0.1}}]
)
def test_a_control_arm_beside_a_dominant_one_gets_its_share(fields):
    assert served(chooser_for(A_LEADS, floor=0, **fields), count=20_000)["d"] == pytest.approx(2000, rel=0.07)


def test_a_fixed_split_needs_no_change_to_the_floor():
    chooser = chooser_for(A_LEADS, arms=[{"name": "a", "min_share": 0.3}, {"name": "d", "min_share": 0.7}])
    assert {(one.arm, one.propensity) for one in chooser.decide(NOW, count=99)} == {("a", 0.3), ("d", 0.7)}


def test_a_removed_arm_is_not_served_and_a_new_one_is_explored():
    arms = served(chooser_for({"a": 40, "b": 20}, arms=["b", "c"]))
    assert arms.keys() == {"b", "c"} and arms["c"] > 200


def test_a_unit_stays_in_or_out_of_the_holdout_on_every_server():
    def held(seed, name="ads"):
        chooser = chooser_for(seed=seed, name=name, holdout={"arm": "a", "share": 0.2})
        return {
            unit for unit in range(2000) if chooser.decide(NOW, unit=str(unit) if seed else unit)[0].holdout
        }

    assert held(0) == held(1) != held(0, "other")
    assert len(held(0)) == pytest.approx(400, abs=60)


def test_arms_start_and_end_on_time():
    start, end = NOW + SECOND, NOW + 2 * SECOND
    chooser = chooser_for(arms=["a", {"name": "b", "start": format_time(start), "end": format_time(end)}])
    for now, expected in [(start - 1, "a"), (start, "ab"), (end - 1, "ab"), (end, "a"), (NOW, "a")]:
        assert served(chooser, now).keys() == served(chooser, now, arms=["a", "b"]).keys() == set(expected)


def test_auto_serves_any_named_arm_that_is_not_paused():
    chooser = chooser_for(A_LEADS, arms=[{"name": "a", "paused": True}], auto_arms=True)
    assert served(chooser, arms=["a", "x", 7]).keys() == {"x", "7"}
    assert served(chooser, arms=["a", "d", "c"])["c"] > 1900
    with pytest.raises(NoUsableArm, match="list the eligible arms"):
        chooser.decide(NOW)


def test_arms_that_requests_keep_naming_come_to_share_one_table():
    chooser = chooser_for(arms="auto")
    for index in range(200):
        chooser.decide(NOW, ["a", f"new-{index % 40}", f"other-{index // 40}"])
    assert len(chooser._decks[""]._table.columns) == 46


def test_endless_names_lists_and_segments_take_bounded_memory():
    chooser = chooser_for(arms="auto", segment_by=["user"])
    for index in range(1500):
        arms = [f"{index}-{arm}" for arm in range(100)]
        assert chooser.decide(NOW + index // 50, arms, {"user": index})[0].arm in arms
    [deck] = chooser._decks.values()
    assert len(deck._sightings) < 1100 and len(deck._lineup._lists) < 300
    assert len(deck._lineup._names) < 2200 and len(deck._table.columns) < 2300


def test_each_segment_follows_its_own_posterior():
    clicks = {("a", "tv=true"): 90, ("b", "tv=true"): 5, ("a", "tv=1"): 5, ("b", "tv=1"): 90}
    chooser = chooser_for(clicks, arms=["a", "b"], segment_by=["tv"])
    assert served(chooser, context={"tv": True})["a"] > 1900
    assert served(chooser, context={"tv": 1})["b"] > 1900
    assert chooser.decide(NOW, context={"tv": "1", "email": "x"})[0].context == {"tv": "1"}
    assert chooser.decide(NOW)[0].context is None


def test_the_digest_stands_for_the_set_of_eligible_arms():
    chooser = chooser_for(arms=["a", "b", 7])
    lists = [["a", "7"], ["7", "a"], [7, "a", "a"], ["a", "b"], None]
    first, *same, other, absent = (chooser.decide(NOW, arms)[0].eligible_digest for arms in lists)
    assert same == [first, first] and other not in (first, None) and absent is None


@pytest.mark.parametrize("arms", [[], [""], [1.5], [["a"]], ["a", None], "ab", 7])
def test_a_bad_list_of_arms_is_refused(arms):
    chooser = chooser_for()
    chooser.decide(NOW, ["a", "b"])
    with pytest.raises(InvalidInput, match=r"^arms"):
        chooser.decide(NOW, arms)


def test_names_come_back_as_plain_text():
    chooser = chooser_for(arms=["a", 7])
    for arms in ([7], np.array(["a"]), {"a"}, [np.str_("a")]):
        assert {type(chooser.decide(NOW, arms)[0].arm) for _ in range(50)} == {str}


def test_the_short_way_gives_only_what_decide_would():
    chooser, arms = chooser_for(arms=["a", "b", {"name": "c", "end": format_time(NOW + 5)}]), ["a", "c"]
    chooser.decide(NOW, arms, count=2)
    chooser.decide(NOW, arms)
    assert {chooser.repeat_last(NOW, ["a", "c"]).arm for _ in range(50)} == {"a", "c"}
    assert chooser.repeat_last(NOW + 5, arms) is chooser.repeat_last(NOW - 1, arms) is None
    arms[1] = "b"
    for other in (arms, None, "ac", np.array(["a", "b", "c"])):
        assert chooser.repeat_last(NOW, other) is None


def test_a_new_posterior_is_used_within_a_second_even_with_no_budget_left():
    chooser = chooser_for(A_LEADS)
    served(chooser)
    chooser.follow(posterior_after(chooser.experiment, A_LEADS | {"b": 900}))
    assert served(chooser, NOW + 10)["b"] > 1900
    chooser.follow(posterior_after(chooser.experiment, A_LEADS | {"c": 900}))
    chooser._budget.share_left(NOW + 10 + SECOND)
    chooser._budget.spend(10**9)
    assert served(chooser, NOW + 10 + SECOND)["c"] > 1900


def test_tables_shrink_as_the_budget_runs_out_and_grow_back():
    budget, sizes = DrawBudget(), []
    for _ in range(40):
        sizes.append(budget.rows_for(10, NOW))
        budget.spend(10 * sizes[-1])
    assert (sizes[0], sizes[-1], budget.rows_for(10, NOW + SECOND)) == (2048, 64, 2048)


def test_every_arm_of_a_wide_experiment_gets_its_turn():
    chooser = chooser_for(arms=list(range(1000)), floor=0)
    assert len({arm for tick in range(120) for arm in served(chooser, NOW + 300 * tick, 1100)}) > 990


def test_a_catalog_keeps_a_posterior_that_redis_has_lost_but_not_across_a_reset():
    stored, catalog = stored_experiment(), Catalog()
    catalog.update({"ads": stored}, {"g": posterior_after(stored.definition, A_LEADS)})
    catalog.update({"ads": stored.model_copy(update={"version": "2"})}, {})
    assert served(catalog.choosers["ads"])["a"] > 1900
    catalog.update({"ads": stored.model_copy(update={"version": "3", "generation": "new"})}, {})
    assert np.ptp(list(served(catalog.choosers["ads"]).values())) < 400
