"""The dashboard's page, assets and data."""

import asyncio
import functools
import mimetypes
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path
from typing import Annotated, Literal

import xxhash
from fastapi import APIRouter, Header, HTTPException, Query, Response

from stream_bandit import limits, times
from stream_bandit.dashboard.aside import Answer, Aside, answer_of
from stream_bandit.dashboard.cache import Cache
from stream_bandit.dashboard.experiment import read_experiment_page
from stream_bandit.dashboard.overview import read_overview
from stream_bandit.dashboard.pipeline import Pipeline
from stream_bandit.settings import Settings

_STATIC = Path(__file__).with_name("static")
_JSON = "application/json"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

_Text = Annotated[str, Query(max_length=limits.NAME_LENGTH)]


def router(settings: Settings, aside: Aside) -> APIRouter:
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

    routes.include_router(_data_routes(settings, aside))
    return routes


@functools.cache
def _assets() -> dict[str, bytes]:
    return {
        path.relative_to(_STATIC).as_posix(): path.read_bytes()
        for path in _STATIC.rglob("*")
        if path.is_file()
    }


def _data_routes(settings: Settings, aside: Aside) -> APIRouter:
    """For the dashboard's own scripts; their shapes may change with any release."""
    routes = APIRouter(prefix="/dashboard")
    cache, pipeline = Cache(), Pipeline(settings)

    async def respond(key: Hashable, work_out: Callable[[], Awaitable[Answer]]) -> Response:
        body = await cache.get(key, work_out)
        return Response(body, headers={"Cache-Control": "no-store"}, media_type=_JSON)

    @routes.get("/experiments")
    async def experiments(search: _Text = "", page: Annotated[int, Query(ge=0)] = 0) -> Response:
        return await respond((search, page), lambda: aside.answer(read_overview, search, page))

    @routes.get("/experiment")
    async def experiment(
        name: _Text, span: Literal["1h", "24h", "30d"] | None = None, change: _Text = ""
    ) -> Response:
        """A viewer who has changed an arm sends a new `change`, so as not to get an answer from before it."""
        duration = times.parse_duration(span) if span else None
        return await respond((name, span, change), lambda: aside.answer(read_experiment_page, name, duration))

    @routes.get("/pipeline")
    async def pipeline_page() -> Response:
        """In a thread, since it mostly waits, and a silent Kafka must not hold up the other pages."""
        return await respond("pipeline", lambda: asyncio.to_thread(answer_of, pipeline.page))

    return routes
