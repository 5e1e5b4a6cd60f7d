"""Whether a log fits the topics and experiments that it is to be replayed into."""

from dataclasses import replace

from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.events.mapping import SHAPES
from stream_bandit.experiments.changes import UnknownExperiment
from stream_bandit.experiments.definition import Experiment, StoredExperiment
from stream_bandit.logfiles.cleaning import CONTEXT
from stream_bandit.logfiles.log import Log
from stream_bandit.logfiles.survey import Survey
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.experiments import read_experiment


def check_plain_topics(settings: Settings) -> None:
    for kind in SHAPES:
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


def notes_on(stored: StoredExperiment, contents: Survey) -> list[str]:
    experiment, notes = stored.definition, []
    unlisted = sorted(contents.arms[experiment.name] - experiment.arms_by_name.keys())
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
