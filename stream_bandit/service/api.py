"""Every route but the hot one."""

from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from stream_bandit.dashboard import routes as dashboard
from stream_bandit.decisions.shapes import DecideRequest, Decisions
from stream_bandit.errors import BanditError, InvalidInput, Unavailable, field_path
from stream_bandit.service import event_routes, experiment_routes, metrics
from stream_bandit.service.guard import DOCS_ASSETS
from stream_bandit.service.openapi import complete_document, gives, reference, takes
from stream_bandit.service.problems import problem_response
from stream_bandit.service.worker import Worker


def create_api(worker: Worker) -> FastAPI:
    api = FastAPIOffline(
        title="stream_bandit",
        version=version("stream-bandit"),
        redoc_url=None,
        static_url=DOCS_ASSETS,
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=worker.running,
    )
    for kind in (HTTPException, BanditError, RequestValidationError, Exception):
        api.add_exception_handler(kind, _as_problem)

    @api.post(
        "/v1/decide",
        tags=["ad servers"],
        openapi_extra=takes(reference(DecideRequest)),
        responses={200: gives(reference(Decisions))},
    )
    def decide() -> Response:
        """Chooses among the eligible `arms`: `count` times over, `slots` distinct arms in order."""
        raise AssertionError("only described here; service.front answers it")

    event_routes.add_routes(api, worker)
    experiment_routes.add_routes(api, worker)
    api.include_router(_health_routes(worker))
    api.include_router(dashboard.router(worker.settings, worker.store))
    complete_document(api)
    return api


def _health_routes(worker: Worker) -> APIRouter:
    routes = APIRouter(tags=["health"])

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        """The process answers. It stays 200 while Redis or Kafka is down."""
        return {"status": "ok"}

    @routes.get("/readyz")
    async def ready() -> dict[str, str]:
        """Snapshots are loaded, so decisions can be made."""
        if not worker.snapshots.is_loaded:
            raise Unavailable(worker.snapshots.why_not_loaded)
        return {"status": "ready"}

    @routes.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """In Prometheus's text format."""
        worker.update_metrics()
        return Response(await run_in_threadpool(metrics.render), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes


async def _as_problem(_request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problems = (f"{field_path(one['loc'][1:]) or 'body'}: {one['msg']}" for one in error.errors())
        error = InvalidInput("; ".join(problems))
    elif not isinstance(error, HTTPException | BanditError):
        error = HTTPException(500, "the request failed; the service's log says why")
    return problem_response(error)
