"""The counting rules over plain dictionaries, one event at a time. The product is held to this model."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from stream_bandit import limits

TALLIES = [
    "impressions",
    "clicks",
    "repeat_rewards",
    "duplicates",
    "late_clicks",
    "waiting_clicks",
    "unmatched_clicks",
    "ignored",
    "dead_letters",
    "conversions",
    "waiting_conversions",
    "unmatched_conversions",
]
DAY = 86_400_000


@dataclass
class Life:
    forgotten_after: float
    wait_ends: float
    impression: dict | None = None
    clicks: dict = field(default_factory=dict)


@dataclass
class Expected:
    tallies: dict
    # By (experiment, arm).
    impressions: Counter
    clicks: Counter
    rewards: Counter
    # The sums of `context.age` over "impressions", and over those with "clicks".
    ages: Counter
    conversions: Counter = field(default_factory=Counter)
    conversion_value: Counter = field(default_factory=Counter)
    discounted_clicks: Counter = field(default_factory=Counter)
    # The credited clicks of each unit: their times and impressions.
    by_unit: dict = field(default_factory=lambda: defaultdict(list))


def expected_counts(events, experiments, grace, now=0, remember=0):
    """`events` are dicts in order of arrival, with `timestamp` and an optional `arrival` in milliseconds.

    One with an `arm` is an impression, one with no `impression_id` a conversion, and one with a `tally` a message that
    is of no kind.
    `experiments` maps each name to its window, or to a dict with `window`, `reward`, `outcomes` and
    `conversion_window`. Clicks are discounted by their number alone, as where no impression has a propensity.
    """
    experiments = {
        name: one if isinstance(one, dict) else {"window": one} for name, one in experiments.items()
    }
    longest = max(one["window"] for one in experiments.values())
    tallies = dict.fromkeys(TALLIES, 0)
    lives, conversions = defaultdict(list), {}
    for event in events:
        if "tally" in event:
            tallies[event["tally"]] += 1
            continue
        if "impression_id" not in event:
            name = event["unit"], event["event_id"]
            tallies["duplicates"] += name in conversions
            if name not in conversions or event["timestamp"] < conversions[name]["timestamp"]:
                conversions[name] = event
            continue
        arrival, history = event.get("arrival", 0), lives[str(event["impression_id"])]
        if not history or arrival > history[-1].forgotten_after:
            window = experiments[event["experiment"]]["window"] if "arm" in event else longest
            history.append(Life(arrival + max(window + grace, remember), _in_steps(arrival, window + grace)))
        life = history[-1]
        if "arm" in event:
            tallies["duplicates" if life.impression else "impressions"] += 1
            life.impression = life.impression or event
            continue
        name = event.get("event_id") or (event.get("value"), event.get("outcome"))
        tallies["duplicates"] += name in life.clicks
        if name not in life.clicks or event["timestamp"] < life.clicks[name]["timestamp"]:
            life.clicks[name] = event

    expected = Expected(tallies, Counter(), Counter(), Counter(), Counter())
    for history in lives.values():
        for life in history:
            if life.impression:
                _credit(life, experiments[life.impression["experiment"]], expected)
            else:
                tallies["unmatched_clicks" if life.wait_ends < now else "waiting_clicks"] += len(life.clicks)
    for clicks in expected.by_unit.values():
        seen = Counter()
        for time, shown in sorted(clicks, key=lambda click: click[0]):
            seen[day := (shown["experiment"], time // DAY)] += 1
            expected.discounted_clicks[shown["experiment"], shown["arm"]] += (
                seen[day] > limits.UNIT_CLICKS_A_DAY
            )
    _convert(conversions.values(), experiments, expected, grace, now)
    return expected


def _in_steps(arrival, wait):
    step = max(wait // 32, 1)
    return math.ceil((arrival + wait) / step) * step


def _convert(conversions, experiments, expected, grace, now):
    best_outcomes = Counter()
    for conversion in conversions:
        tally = (
            "unmatched_conversions"
            if _in_steps(conversion.get("arrival", 0), grace) < now
            else "waiting_conversions"
        )
        for name, experiment in experiments.items():
            window = experiment.get("conversion_window", 0)
            takers = [
                (time, shown)
                for time, shown in expected.by_unit[conversion["unit"]]
                if shown["experiment"] == name and window and 0 <= conversion["timestamp"] - time <= window
                if shown["arm"] in conversion.get("arms", [shown["arm"]])
            ]
            if not takers:
                continue
            shown, tally = max(takers, key=lambda click: click[0])[1], "conversions"
            arm = name, shown["arm"]
            expected.conversions[arm] += 1
            expected.conversion_value[arm] += conversion.get("value", 0)
            if experiment.get("reward") == "revenue":
                expected.rewards[arm] += conversion.get("value", 0)
            elif experiment.get("reward") == "outcome":
                rise = max(
                    experiment["outcomes"].get(conversion.get("outcome"), 0) - best_outcomes[id(shown)], 0
                )
                best_outcomes[id(shown)] += rise
                expected.rewards[arm] += rise
        expected.tallies[tally] += 1


def _credit(life, experiment, expected):
    arm = life.impression["experiment"], life.impression["arm"]
    age = life.impression.get("context", {}).get("age", 0)
    expected.impressions[arm] += 1
    expected.ages["impressions"] += age
    last_moment = life.impression["timestamp"] + experiment["window"]
    in_window = [click for click in life.clicks.values() if click["timestamp"] <= last_moment]
    expected.tallies["late_clicks"] += len(life.clicks) - len(in_window)
    if not in_window:
        return
    reward = experiment.get("reward", "click")
    if "unit" in life.impression:
        expected.by_unit[life.impression["unit"]].append(
            (min(click["timestamp"] for click in in_window), life.impression)
        )
    if reward == "click" or experiment.get("conversion_window"):
        counted, worth = in_window[:1], reward == "click"
    elif reward == "outcome":
        counted = in_window
        worth = max(experiment["outcomes"].get(click.get("outcome"), 0) for click in counted)
    else:
        nameless = [click for click in in_window if "event_id" not in click]
        nameless.sort(key=lambda click: ("value" not in click, click["timestamp"]))
        counted = [click for click in in_window if "event_id" in click] + nameless[:1]
        worth = sum(click.get("value", 0) for click in counted)
    expected.tallies["clicks"] += 1
    expected.tallies["repeat_rewards"] += len(counted) - 1
    expected.tallies["duplicates"] += len(in_window) - len(counted)
    expected.clicks[arm] += 1
    expected.ages["clicks"] += age
    expected.rewards[arm] += worth
