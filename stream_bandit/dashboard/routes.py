"""The dashboard's page, assets and data."""

import functools
import mimetypes
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import xxhash
from fastapi import APIRouter, Header, HTTPException, Query, Response

from stream_bandit import limits, times
from stream_bandit.analysis.reading import find_experiment, read_results
from stream_bandit.dashboard.cache import Cache
from stream_bandit.dashboard.experiment import experiment_page
from stream_bandit.dashboard.overview import Overview
from stream_bandit.dashboard.pipeline import Pipeline
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store

_STATIC = Path(__file__).with_name("static")
_JSON = "application/json"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

_Text = Annotated[str, Query(max_length=limits.NAME_LENGTH)]


def router(settings: Settings, store: Store) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/")
    @routes.get("/assets/{path:path}")
    def asset(path: str = "index.html", if_none_match: Annotated[str, Header()] = "") -> Response:
        if (content := _assets().get(path)) is None:
            raise HTTPException(404, "there is no such asset")
        tag = f'"{xxhash.xxh3_64_hexdigest(content)}"'
        headers = {"ETag": tag, "Cache-Control": "no-cache", "Content-Security-Policy": _POLICY}
        if if_none_match == tag:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=mimetypes.guess_type(path)[0] or "text/plain")

    routes.include_router(_data_routes(settings, store))
    return routes


@functools.cache
def _assets() -> dict[str, bytes]:
    return {
        path.relative_to(_STATIC).as_posix(): path.read_bytes()
        for path in _STATIC.rglob("*")
        if path.is_file()
    }


def _data_routes(settings: Settings, store: Store) -> APIRouter:
    """For the dashboard's own scripts; their shapes may change with any release."""
    routes = APIRouter(prefix="/dashboard")
    overview, pipeline = Overview(store), Pipeline(settings)
    # Apart, so that a silent Kafka does not hold up the pages that need only Redis.
    from_redis, from_kafka = Cache(), Cache()

    async def answer(cache: Cache, key: Hashable, page: Callable[[], object]) -> Response:
        body = await cache.get(key, lambda: msgspec.json.encode(page()))
        return Response(body, headers={"Cache-Control": "no-store"}, media_type=_JSON)

    @routes.get("/experiments")
    async def experiments(search: _Text = "", page: Annotated[int, Query(ge=0)] = 0) -> Response:
        return await answer(from_redis, (search, page), lambda: overview.page(search, page, times.now()))

    @routes.get("/experiment")
    async def experiment(
        name: _Text, span: Literal["1h", "24h", "30d"] | None = None, change: _Text = ""
    ) -> Response:
        """A viewer who has changed an arm sends a new `change`, so as not to get an answer from before it."""

        def page() -> object:
            results = read_results(store, find_experiment(store, name))
            return experiment_page(results, times.parse_duration(span) if span else None, times.now())

        return await answer(from_redis, (name, span, change), page)

    @routes.get("/pipeline")
    async def pipeline_page() -> Response:
        return await answer(from_kafka, "pipeline", pipeline.page)

    return routes
