"""The YAML file of experiments that `apply` reads."""

from collections import Counter
from pathlib import Path

from stream_bandit.errors import InvalidInput
from stream_bandit.experiments.changes import parse_experiment, quoted
from stream_bandit.experiments.definition import Experiment
from stream_bandit.yaml_files import read_yaml

# An arm written as 1.10 or true has that name, not the name of a number or a boolean.
_NAMES = {f"experiments.{path}" for path in ("name", "arms", "arms.name", "holdout.arm", "segment_by")}


def read_experiments_file(path: Path) -> list[Experiment]:
    """Raises InvalidInput, naming the file and every wrong field."""
    document = read_yaml(path, as_text=_NAMES)
    if not isinstance(document, dict) or not isinstance(document.get("experiments"), list):
        raise InvalidInput(f"{path}: experiments: expected `experiments:` with a list under it")
    # As in Compose files, x- keys are a place for YAML anchors.
    if unknown := [key for key in document if key != "experiments" and not str(key).startswith("x-")]:
        raise InvalidInput(f"{path}: {quoted(unknown[0])}: unknown key; check its indentation")
    experiments, problems = [], []
    for index, fields in enumerate(document["experiments"]):
        try:
            experiments.append(parse_experiment(fields))
        except InvalidInput as error:
            named = f" ({quoted(fields['name'])})" if isinstance(fields, dict) and "name" in fields else ""
            problems.append(f"{path}: experiments[{index}]{named}: {error}")
    for name, times in Counter(experiment.name for experiment in experiments).items():
        if times > 1:
            problems.append(f"{path}: experiments: {quoted(name)} is listed {times} times")
    if problems:
        raise InvalidInput("\n".join(problems))
    return experiments
