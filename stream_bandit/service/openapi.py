"""Describes in OpenAPI the bodies that routes read by themselves, from the shapes that they read them with."""

from typing import Any

import msgspec
from fastapi import FastAPI

from stream_bandit.decisions.shapes import DecideRequest, Decisions
from stream_bandit.events.mapping import SHAPES
from stream_bandit.experiments.definition import Experiment
from stream_bandit.service.guard import OPEN_PATHS
from stream_bandit.service.problems import MEDIA_TYPE, Problem

_REFERENCE = "#/components/schemas/{}"


def reference(shape: type) -> dict[str, Any]:
    return {"$ref": _REFERENCE.format(shape.__name__)}


def takes(schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, **gives(schema)}}


def gives(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def complete_document(api: FastAPI) -> None:
    document = api.openapi()
    shapes = [DecideRequest, Decisions, *SHAPES.values(), Problem]
    experiment = Experiment.model_json_schema(ref_template=_REFERENCE.format("{model}"))
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    schemas |= msgspec.json.schema_components(shapes, ref_template=_REFERENCE.format("{name}"))[1]
    schemas |= experiment.pop("$defs") | {"Experiment": experiment}
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    problem = {"description": "A problem document.", "content": {MEDIA_TYPE: {"schema": reference(Problem)}}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = problem
            if path not in OPEN_PATHS:
                operation["security"] = [{"key": []}, {}]
