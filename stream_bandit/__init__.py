"""Chooses ads online, from impressions and clicks that are counted exactly once."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_bandit.decider import Decider
    from stream_bandit.decisions.requests import NoUsableArm
    from stream_bandit.decisions.shapes import Decision
    from stream_bandit.errors import BanditError, InvalidInput, Unavailable
    from stream_bandit.experiments.changes import UnknownExperiment
    from stream_bandit.publisher import Publisher

__all__ = [
    "BanditError",
    "Decider",
    "Decision",
    "InvalidInput",
    "NoUsableArm",
    "Publisher",
    "Unavailable",
    "UnknownExperiment",
]

# Imported on first use, so that the command starts quickly and a producer never loads NumPy.
_MODULES = {
    "Decider": "decider",
    "Decision": "decisions.shapes",
    "NoUsableArm": "decisions.requests",
    "Publisher": "publisher",
    "UnknownExperiment": "experiments.changes",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'errors')}"), name)
