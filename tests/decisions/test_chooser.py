import tracemalloc
from collections import Counter

import numpy as np
import pytest

from stream_bandit.decisions.budget import DrawBudget
from stream_bandit.decisions.catalog import Catalog
from stream_bandit.decisions.chooser import Chooser
from stream_bandit.decisions.requests import NoUsableArm
from stream_bandit.errors import InvalidInput
from stream_bandit.events.digest import requests_of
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


def test_arms_that_were_never_seen_share_the_traffic_evenly():
    arms = served(chooser_for(arms="auto", floor=0), arms=list(range(40)), count=10_000)
    assert len(arms) == 40 and max(arms.values()) < 700


def test_an_arm_that_requests_named_first_is_known_once_it_has_counts():
    chooser = chooser_for(arms="auto")
    served(chooser, arms=[7, "a"])
    chooser.follow(posterior_after(chooser.experiment, {"7": 200, "a": 20}))
    assert served(chooser, NOW + 10, arms=[7, "a"])["7"] > 1900


def test_endless_names_lists_and_segments_take_bounded_memory():
    chooser = chooser_for(arms="auto", segment_by=["user"])
    tracemalloc.start()
    for index in range(1500):
        arms = [f"{index}-{arm}" for arm in range(60)]
        assert chooser.decide(NOW + index // 50, arms, {"user": index})[0].arm in arms
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used < 4_000_000


def test_each_segment_follows_its_own_posterior():
    clicks = {("a", "tv=true"): 90, ("b", "tv=true"): 5, ("a", "tv=1"): 5, ("b", "tv=1"): 90}
    chooser = chooser_for(clicks, arms=["a", "b"], segment_by=["tv"])
    assert served(chooser, context={"tv": True})["a"] > 1900
    assert served(chooser, context={"tv": 1})["b"] > 1900
    assert chooser.decide(NOW, context={"tv": "1", "email": "x"})[0].context == {"tv": "1"}
    assert chooser.decide(NOW)[0].context is None


def test_the_digest_counts_each_usable_arm_once():
    chooser = chooser_for(arms=["a", "b", 7])
    lists = [["a", "7"], [7, "a", "a", "7"], ["a", "unlisted", "b"]]
    assert (
        requests_of([chooser.decide(NOW, arms)[0] for arms in lists]).details["eligible"].tolist() == [2] * 3
    )
    assert chooser.decide(NOW)[0].eligible_digest is None


EVEN = {"a": 200, "b": 200, "c": 200}


def test_a_request_s_values_replace_the_listed_ones():
    chooser = chooser_for(EVEN, arms=[{"name": "a", "value": 2}, {"name": "b", "value": 1}, 7])
    assert served(chooser)["a"] > 1900 and served(chooser, values={"b": 4})["b"] > 1900
    assert served(chooser, values={"a": 0.1, "not eligible": 9})["b"] > 1900
    for values in {7: 90}, {"7": np.float32(90)}:
        assert served(chooser, arms=[7, "a"], values=values)["7"] > 1900
    assert {(one.arm, one.value) for one in chooser.decide(NOW, slots=3)} == {("a", 2), ("b", 1), ("7", None)}


@pytest.mark.parametrize("policy", ["thompson", "textbook", "ucb"])
@pytest.mark.parametrize("in_request", [False, True])
def test_an_arm_with_no_value_never_wins_by_an_invented_bid(policy, in_request):
    bids = {"a": 0.1, "b": 0.4}
    listed = [{"name": arm, "value": None if in_request else bid} for arm, bid in bids.items()]
    chooser = chooser_for(EVEN | {"c": 900, "d": 400}, arms=listed, auto_arms=True, policy=policy)
    ask = {"values": bids if in_request else None}
    assert served(chooser, arms=["a", "b", "c", "new"], **ask)["b"] > 1950
    # Among themselves they go by their rates.
    assert served(chooser, arms=["d", "c"], **ask)["c"] > 1950
    slates = chooser.decide(NOW, list("dcba"), slots=4, count=100, **ask)
    assert "".join(one.arm for one in slates).count("bacd") > 90


def test_predictions_lead_until_there_are_counts_and_give_the_rate():
    decisions = chooser_for().decide(NOW, ["a", "b"], count=2000, predictions={"a": 0.01, "b": 0.05})
    assert Counter(one.arm for one in decisions)["b"] > 1800
    assert [one.rate for one in decisions] == pytest.approx([one.prediction for one in decisions])


def test_the_rate_is_the_chosen_arm_s_estimate():
    chooser = chooser_for(A_LEADS, arms=[{"name": "a", "value": 3}, "b"])
    assert [chooser.decide(NOW, [arm])[0].rate for arm in "ab"] == pytest.approx([0.2, 0.02], rel=0.05)


@pytest.mark.parametrize(
    "ask",
    [
        *({"values": bad} for bad in ({"a": -1}, {"a": float("nan")}, {"a": "1"}, {"a": None}, {"": 1}, [1])),
        *({"predictions": bad} for bad in ({"a": 1.5}, {"unlisted": -0.1}, {1.5: 0.1}, "a")),
        *({"placement": bad} for bad in (["top"], 1.5, "p" * 257)),
    ],
)
def test_a_bad_field_is_named(ask):
    with pytest.raises(InvalidInput, match=f"^{next(iter(ask))}"):
        chooser_for().decide(NOW, ["a", "b"], **ask)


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


def test_a_new_posterior_is_used_within_a_second_even_with_no_budget_left():
    stored, budget = stored_experiment(), DrawBudget()
    chooser = Chooser(stored, posterior_after(stored.definition, A_LEADS), budget, np.random.default_rng(0))
    served(chooser)
    chooser.follow(posterior_after(chooser.experiment, A_LEADS | {"b": 900}))
    assert served(chooser, NOW + 10)["b"] > 1900
    chooser.follow(posterior_after(chooser.experiment, A_LEADS | {"c": 900}))
    budget.spend(10**9, NOW + 10 + SECOND)
    assert budget.share_left(NOW + 10 + SECOND) < 0
    assert served(chooser, NOW + 10 + SECOND)["c"] > 1900


def test_tables_shrink_as_the_budget_runs_out_and_grow_back():
    budget = DrawBudget()
    sizes = [budget.spend(10, NOW) for _ in range(400)]
    assert sizes[-1] < sizes[0] == budget.spend(10, NOW + SECOND)


def test_every_arm_of_a_wide_experiment_gets_its_turn():
    chooser = chooser_for(arms=list(range(1000)), floor=0)
    assert len({arm for tick in range(120) for arm in served(chooser, NOW + 300 * tick, 4200)}) > 990


def test_a_catalog_keeps_a_posterior_that_redis_has_lost_but_not_across_a_reset():
    stored, catalog = stored_experiment(), Catalog()
    catalog.update({"ads": stored}, {"g": posterior_after(stored.definition, A_LEADS)})
    catalog.update({"ads": stored.model_copy(update={"version": "2"})}, {})
    assert served(catalog.choosers["ads"])["a"] > 1900
    catalog.update({"ads": stored.model_copy(update={"version": "3", "generation": "new"})}, {})
    assert np.ptp(list(served(catalog.choosers["ads"]).values())) < 400
