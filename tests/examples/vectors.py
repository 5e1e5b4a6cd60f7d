"""Works out what the serving code makes of an allocation. `python -m tests.examples.vectors` writes the answers
into the vectors, and the schema."""

import json

import msgspec
import numpy as np

from stream_bandit.decisions.allocation import Allocation
from stream_bandit.decisions.arm_index import ArmIndex
from stream_bandit.decisions.draw_table import chances
from stream_bandit.decisions.identity import unit_fraction
from stream_bandit.experiments.changes import parse_experiment, with_fields
from stream_bandit.models.posterior import Posterior
from stream_bandit.times import format_time
from tests.decisions.given import digest_of
from tests.support.documents import DOCS

VECTORS, SCHEMA = DOCS / "allocation-vectors.json", DOCS / "allocation.schema.json"


def schema():
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Allocation)}


def expected_of(allocation, request):
    arms = [
        arm | {edge: arm[edge] and format_time(arm[edge]) for edge in ("start", "end")}
        for arm in allocation["arms"]
    ]
    shared = {field: allocation[field] for field in ("auto_arms", "floor", "holdout", "segment_by")}
    experiment = parse_experiment({"name": allocation["experiment"], "arms": arms, **shared})
    ranked, requested = list(experiment.arms_by_name), request.get("arms")
    usable = experiment.usable_arms(requested or ranked, request["now"])
    segment = experiment.segment_of(request.get("context"))
    rankings = np.array(allocation["segments"].get(segment, allocation)["rankings"])
    scores = -rankings.argsort().astype(float)
    if unranked := [arm for arm in usable if arm not in ranked]:
        experiment = with_fields(experiment, policy="uniform")
        scores = np.hstack([scores, np.tile(-len(ranked) - np.arange(len(unranked)), (len(scores), 1))])
    arm_index, scores = (
        ArmIndex(experiment, request["now"], usable),
        scores.T[[*map((ranked + unranked).index, usable)]],
    )
    found = (
        chances(arm_index, Posterior.empty(), scores, 1.0, request.get("slots", 1)).tolist() if usable else []
    )
    by_position = [dict(zip(usable, row, strict=True)) for row in found]
    holdout = experiment.holdout.share if experiment.holdout and experiment.holdout.arm in usable else 0
    unit = request.get("unit")
    return {
        "segment": segment,
        "in_holdout": unit and unit_fraction(experiment.name, unit) < holdout,
        "propensities": [{arm: round(chance, 12) for arm, chance in row.items()} for row in by_position],
        "digests": [
            {arm: digests_of(arm, row, [1, 3] if holdout else [0]) for arm in row} for row in by_position
        ],
    }


def digests_of(arm, propensities, possible_flags):
    rivals = [other for other, chance in propensities.items() if other != arm and chance > 0] or [None]
    rivals = rivals if propensities[arm] > 0 else []
    return [digest_of(arm, rival, propensities, flags) for rival in rivals for flags in possible_flags]


if __name__ == "__main__":
    vectors = json.loads(VECTORS.read_text())
    allocations = [f'  "{name}": {json.dumps(one)}' for name, one in vectors["allocations"].items()]
    cases = [
        {name: case[name] for name in ("name", "allocation", "request")}
        | expected_of(vectors["allocations"][case["allocation"]], case["request"])
        for case in vectors["cases"]
    ]
    lines = ",\n".join(allocations), ",\n".join(f"  {json.dumps(case)}" for case in cases)
    VECTORS.write_text('{{"allocations": {{\n{}\n}},\n"cases": [\n{}\n]}}\n'.format(*lines))
    SCHEMA.write_text(json.dumps(schema(), indent=2) + "\n")
