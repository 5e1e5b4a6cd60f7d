"""The dashboard's page, assets and data, and the report route."""

import msgspec
from fastapi import APIRouter, Response

from stream_bandit import times
from stream_bandit.analysis.reading import find_experiment, read_results
from stream_bandit.analysis.report import build_report
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store


def router(settings: Settings, store: Store) -> APIRouter:
    routes = APIRouter()

    @routes.get("/v1/experiments/{name:path}/report", tags=["experiments"])
    def report(name: str) -> Response:
        """Results per arm and the verdict: the same as `stream-bandit report --json`."""
        stored = find_experiment(store, name)
        body = msgspec.json.encode(build_report(*read_results(store, stored), times.now()))
        return Response(body, media_type="application/json")

    return routes
