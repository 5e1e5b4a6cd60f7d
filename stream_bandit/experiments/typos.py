"""Tells a change that is meant to add an arm from one that has mistyped an arm's name."""

import unicodedata
from collections.abc import Mapping
from typing import Any

from stream_bandit.errors import BanditError
from stream_bandit.experiments.changes import quoted, with_arm
from stream_bandit.experiments.definition import Experiment


class UnknownArm(BanditError, LookupError):
    def __init__(self, name: str, advice: str = "") -> None:
        super().__init__(f"arm: there is no arm named {quoted(name)}{advice}")


def plain(name: str) -> str:
    """Without case, accents or stray spaces."""
    letters = (c for c in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(c))
    return " ".join("".join(letters).split())


def look_alike(experiment: Experiment, name: str) -> str | None:
    wanted = plain(name)
    return next((arm.name for arm in experiment.arms if plain(arm.name) == wanted), None)


def with_patched_arm(experiment: Experiment, name: str, fields: Mapping[str, Any]) -> Experiment:
    """As `with_arm`, but raises UnknownArm rather than add an arm by a typo."""
    if name not in experiment.arms_by_name:
        if experiment.auto_arms and fields == {"paused": False}:
            return experiment
        if doubt := _doubt(experiment, name, fields):
            raise UnknownArm(name, f"{doubt} To add it, use PUT")
    return with_arm(experiment, name, fields)


def _doubt(experiment: Experiment, name: str, fields: Mapping[str, Any]) -> str | None:
    if experiment.auto_arms and fields.get("paused") is True:
        # Any name may be in use here, and an ad must always be possible to pull.
        return None
    if twin := look_alike(experiment, name):
        return f"; is it {quoted(twin)}?"
    if experiment.auto_arms or any(fields.get(field) is not None for field in ("payload", "url")):
        return None
    if "paused" in fields:
        return " to pause or resume."
    if any(arm.payload is not None or arm.url for arm in experiment.arms):
        return ", and unlike others it would have no payload or url."
    if fields.get("value") and not experiment.values:
        return ", and as the only one with a value it would take nearly all traffic."
    return None
