"""Reward models. A file here that defines a `Reward` is one, and an experiment's `reward` is that file's name."""

import pkgutil
from importlib import import_module

from stream_bandit.rewards.base import Reward


def _discover() -> dict[str, Reward]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {
        module.__name__.rpartition(".")[2]: member()
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and Reward in member.__mro__[1:] and member.__module__ == module.__name__
    }


REWARDS = _discover()

__all__ = ["REWARDS", "Reward"]
