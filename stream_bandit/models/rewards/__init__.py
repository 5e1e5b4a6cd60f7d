"""Reward models, one file each, by the name that an experiment's `reward` gives."""

from stream_bandit.models.rewards.base import Reward
from stream_bandit.models.rewards.click import Click
from stream_bandit.models.rewards.count import Count
from stream_bandit.models.rewards.outcome import Outcome
from stream_bandit.models.rewards.revenue import Revenue

REWARDS: dict[str, Reward] = {"click": Click(), "revenue": Revenue(), "count": Count(), "outcome": Outcome()}

__all__ = ["REWARDS", "Reward"]
