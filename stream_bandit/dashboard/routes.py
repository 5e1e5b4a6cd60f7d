"""The dashboard's page, assets and data."""

import asyncio
import functools
import mimetypes
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path
from typing import Annotated

import msgspec
import xxhash
from fastapi import APIRouter, Header, HTTPException, Request, Response

from stream_bandit import times
from stream_bandit.dashboard import editing
from stream_bandit.dashboard.cache import Cache
from stream_bandit.dashboard.downloads import read_csv
from stream_bandit.dashboard.experiment import read_experiment_page
from stream_bandit.dashboard.overview import read_overview
from stream_bandit.dashboard.pipeline import Pipeline
from stream_bandit.dashboard.report_process import Answer, ReportProcess, answer_of
from stream_bandit.experiments.history import Author
from stream_bandit.operations.apply import Editor
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store

_STATIC = Path(__file__).with_name("static")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

_SPANS = {"1h": times.HOUR, "24h": times.DAY, "30d": 30 * times.DAY}


def router(settings: Settings, report_process: ReportProcess) -> APIRouter:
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

    routes.include_router(_data_routes(settings, report_process))
    routes.include_router(_editing_routes(settings))
    return routes


@functools.cache
def _assets() -> dict[str, bytes]:
    return {
        path.relative_to(_STATIC).as_posix(): path.read_bytes()
        for path in _STATIC.rglob("*")
        if path.is_file()
    }


def _data_routes(settings: Settings, report_process: ReportProcess) -> APIRouter:
    """For the dashboard's own scripts; their shapes may change with any release."""
    routes = APIRouter(prefix="/dashboard")
    cache, pipeline = Cache(), Pipeline(settings)

    async def respond(key: Hashable, work_out: Callable[[], Awaitable[Answer]]) -> Response:
        return _json(await cache.get(key, work_out))

    # `span` and `page` come from an address that people edit, so one that makes no sense is passed over. A viewer who
    # has made a change sends a new `change`, so as not to get an answer from before it.
    @routes.get("/experiments")
    async def experiments(search: str = "", page: str = "", trouble: str = "", change: str = "") -> Response:
        asked = search, int(page[:9]) if page.isdecimal() else 1, bool(trouble)
        return await respond(
            ("experiments", *asked, change), lambda: report_process.answer(read_overview, *asked)
        )

    @routes.get("/experiment")
    async def experiment(name: str = "", span: str = "", change: str = "") -> Response:
        asked = name, _SPANS.get(span)
        return await respond(
            ("experiment", *asked, change), lambda: report_process.answer(read_experiment_page, *asked)
        )

    @routes.get("/csv")
    async def csv(name: str, by_day: bool = False) -> Response:
        """The file's text, as a JSON string."""
        return _json((await report_process.answer(read_csv, name, by_day)).json)

    @routes.get("/pipeline")
    async def pipeline_page() -> Response:
        """In a thread, since it mostly waits, and a silent Kafka must not hold up the other pages."""
        return await respond("pipeline", lambda: asyncio.to_thread(answer_of, pipeline.page))

    return routes


def _editing_routes(settings: Settings) -> APIRouter:
    """Names go in the query or the body, since browsers drop one such as `..` from a path."""
    routes, store = APIRouter(prefix="/dashboard"), Store(settings)

    @routes.get("/viewer")
    async def viewer(request: Request) -> Response:
        return _json(msgspec.json.encode(request.user))

    @routes.get("/form")
    def form(name: str, arm: str | None = None) -> Response:
        return _json(msgspec.json.encode(editing.read_form(store, name, arm)))

    @routes.post("/change")
    async def change(request: Request) -> Response:
        editor = Editor(store, settings.grace, Author(request.user.name, "dashboard"))
        outcome = await asyncio.to_thread(editing.perform, editor, await request.body())
        return _json(msgspec.json.encode(outcome))

    return routes


def _json(body: bytes) -> Response:
    return Response(body, headers={"Cache-Control": "no-store"}, media_type="application/json")
