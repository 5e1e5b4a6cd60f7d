"""Whether a log fits the topics and experiments that it is to be replayed into."""

import re
from collections import defaultdict
from dataclasses import replace

from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.experiments.changes import UnknownExperiment
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.logfiles.cells import WHOLE_WITH_POINT
from stream_bandit.logfiles.columns import CONTEXT
from stream_bandit.logfiles.log import Log
from stream_bandit.logfiles.summary import LogSummary
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import read_experiment


def check_plain_topics(settings: Settings) -> None:
    for kind in ("impressions", "clicks"):
        if not settings.is_read_plainly(kind):
            raise InvalidInput(
                f"{kind}: replay writes plain events to {getattr(settings.topic, kind)}, which the config file "
                f"maps in another way; list your own topics under `{kind}.topics`"
            )


def find_target(store: Store, name: str) -> StoredExperiment:
    stored = read_experiment(store, name)
    if stored is None or stored.archived:
        raise BanditError(f"{UnknownExperiment(name)}; create it with `stream-bandit apply` first")
    if stored.definition.reward not in ("click", "count"):
        raise InvalidInput(f"{name!r} has `reward: {stored.definition.reward}`, and a log holds only clicks")
    return stored


def with_context(log: Log, experiments: list[Experiment]) -> Log:
    """Reads the context fields that the experiments use, unless told which, and as numbers where they must be."""
    used = dict.fromkeys(name for one in experiments for name in (*one.segment_by, *one.features))
    numeric = {name for one in experiments for name, kind in one.features.items() if kind == "numeric"}
    for one in experiments:
        if mixed := [
            name
            for name in (*one.segment_by, *one.features)
            if name in numeric and one.features.get(name) != "numeric"
        ]:
            raise InvalidInput(
                f"--experiment: {mixed[0]!r} is numeric in only some experiments; replay one at a time"
            )
    return replace(
        log, context=log.context or tuple(filter(log.has_column, used)), numeric=frozenset(numeric)
    )


def respelled(experiment: Experiment, arms: set[str]) -> dict[str, str]:
    """The names that the log's arms had before a program took them for numbers, and made 101.0 of 101 or 7 of 007."""
    listed = defaultdict(list)
    for name in experiment.arms_by_name:
        listed[_as_number(name)].append(name)
    # Beside 1.5, an unlisted 1.0 is a name of its own.
    are_whole = all(re.sub(WHOLE_WITH_POINT, r"\1", arm).isdecimal() for arm in arms)
    names = {}
    for arm in sorted(arms - experiment.arms_by_name.keys()):
        alike = listed[_as_number(arm)]
        if len(alike) > 1:
            raise InvalidInput(
                f"the log's arm {arm!r} may be {alike[0]!r} or {alike[1]!r} of {experiment.name!r}"
            )
        if alike or (are_whole and re.match(WHOLE_WITH_POINT, arm)):
            names[arm] = alike[0] if alike else re.sub(WHOLE_WITH_POINT, r"\1", arm)
    return names


def _as_number(name: str) -> str:
    """Without the zeros that a number does not need."""
    number = re.fullmatch(r"0*(\d+?)(?:[.,](\d*?)0*)?", name)
    return f"{number[1]}.{number[2] or 0}" if number else name


def notes_on(stored: StoredExperiment, contents: LogSummary, new_names: dict[str, str]) -> list[str]:
    experiment, notes = stored.definition, []
    for old, new in list(new_names.items())[:1]:
        notes.append(f"{len(new_names)} arms are read as numbers, such as {old!r} as {new!r}")
    arms = {new_names.get(arm, arm) for arm in contents.arms[experiment.name]}
    unlisted = sorted(arms - experiment.arms_by_name.keys())
    if unlisted and not experiment.auto_arms:
        some = ", ".join(map(repr, unlisted[:5]))
        notes.append(f"{experiment.name!r} does not list {len(unlisted)} of the log's arms, such as {some}")
    if missing := [
        name
        for name in (*experiment.segment_by, *experiment.features)
        if CONTEXT + name not in contents.fields
    ]:
        notes.append(
            f"{experiment.name!r} uses the context field {missing[0]!r}, which is not read from the log"
        )
    return notes
