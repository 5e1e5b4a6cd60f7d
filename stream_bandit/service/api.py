"""Every route but the ad servers'."""

from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from stream_bandit.dashboard import routes as dashboard
from stream_bandit.decisions.shapes import DecideRequest, Decisions
from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.events.mapping import SHAPES
from stream_bandit.service import experiment_routes, metrics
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
    )
    for kind in (HTTPException, BanditError, RequestValidationError):
        api.add_exception_handler(kind, _as_problem)

    api.include_router(_ad_server_routes())
    experiment_routes.add_routes(api, worker)
    api.include_router(_health_routes(worker))
    api.include_router(dashboard.router(worker.settings, worker.report_process))
    complete_document(api)
    return api


def _ad_server_routes() -> APIRouter:
    """Only for the OpenAPI document, and to refuse other methods: `Dispatcher` answers these."""
    routes = APIRouter(prefix="/v1", tags=["ad servers"])

    @routes.post(
        "/decide", openapi_extra=takes(reference(DecideRequest)), responses={200: gives(reference(Decisions))}
    )
    def decide() -> None:
        """Chooses among the eligible `arms`: `count` times over, `slots` distinct arms in order."""

    def accept() -> None:
        """One event or an array. 202 means that Kafka has them all; one bad event refuses the whole array."""

    for kind, shape in SHAPES.items():
        body = takes({"oneOf": [reference(shape), {"type": "array", "items": reference(shape)}]})
        routes.post(
            f"/{kind}", name=kind, status_code=202, response_model=dict[str, int], openapi_extra=body
        )(accept)
    return routes


def _health_routes(worker: Worker) -> APIRouter:
    routes = APIRouter(tags=["health"])

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        """The process answers. It stays 200 while Redis or Kafka is down."""
        return {"status": "ok"}

    @routes.get("/readyz")
    async def ready() -> dict[str, str]:
        """Snapshots are loaded, so decisions can be made, and the service is not stopping."""
        if worker.is_stopping:
            raise Unavailable("the service is stopping")
        if not worker.snapshots.is_loaded:
            raise Unavailable(worker.snapshots.why_not_loaded)
        return {"status": "ready"}

    @routes.get("/metrics", response_class=Response)
    async def prometheus_metrics(request: Request) -> Response:
        """In Prometheus's text format."""
        worker.update_metrics()
        worker.experiment_metrics.keep_fresh()
        text = await run_in_threadpool(
            lambda: metrics.render() + worker.experiment_metrics.render(bool(request.user))
        )
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes


async def _as_problem(_request: Request, error: Exception) -> Response:
    return problem_response(error)
