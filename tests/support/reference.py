"""The counting rules over plain dictionaries, one event at a time. The product is held to this model."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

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
]


@dataclass
class Life:
    forgotten_after: float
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


def expected_counts(events, experiments, grace, now=0):
    """`events` are dicts in order of arrival, with `timestamp` and an optional `arrival` in milliseconds.

    One with an `arm` is an impression, and one with a `tally` is a message that is neither kind.
    `experiments` maps each name to its window, or to a dict with `window`, `reward` and `outcomes`.
    """
    experiments = {
        name: one if isinstance(one, dict) else {"window": one} for name, one in experiments.items()
    }
    longest = max(one["window"] for one in experiments.values())
    tallies = dict.fromkeys(TALLIES, 0)
    lives = defaultdict(list)
    for event in events:
        if "tally" in event:
            tallies[event["tally"]] += 1
            continue
        arrival, history = event.get("arrival", 0), lives[str(event["impression_id"])]
        if not history or arrival > history[-1].forgotten_after:
            window = experiments[event["experiment"]]["window"] if "arm" in event else longest
            history.append(Life(arrival + window + grace))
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
                tallies["unmatched_clicks" if life.forgotten_after < now else "waiting_clicks"] += len(
                    life.clicks
                )
    return expected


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
    if reward == "click":
        counted, worth = in_window[:1], 1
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
